import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest
from kombu import pools

from optbench.broker import announce_work, make_celery
from optbench.spec.errors import SpecError
from tests.servers import Deployment, free_port


@pytest.fixture(scope="module")
def tls_redis(redis_server, tmp_path_factory):
    """The plain server, also behind a certificate for `localhost` that nobody has signed."""
    folder, port = tmp_path_factory.mktemp("tls"), free_port()
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=DNS:localhost"
    subprocess.run(
        ["openssl", *request.split(), "-out", certificate, "-keyout", key],
        check=True,
        capture_output=True,
    )
    client = redis_server.client
    files = ["tls-cert-file", str(certificate), "tls-key-file", str(key)]
    client.config_set("tls-auth-clients", "no", *files, "tls-port", port)
    yield SimpleNamespace(port=port, certificate=certificate, client=client)
    client.config_set("tls-port", 0)


@pytest.mark.parametrize(
    ("host", "options", "fault"),
    [
        ("localhost", "", "self-signed certificate"),
        ("localhost", "?ssl_check_hostname=true", "self-signed certificate"),
        ("127.0.0.1", "?ssl_ca_certs={}", "IP address mismatch"),
        ("localhost", "?ssl_ca_certs={}", None),
        ("localhost", "?ssl_cert_reqs=none", None),
    ],
)
def test_nothing_is_sent_to_a_broker_whose_certificate_fails(
    host, options, fault, tls_redis, caplog
):
    pools.reset()  # kombu's are global, and do not tell TLS options apart
    url = f"rediss://{host}:{tls_redis.port}/0{options.format(tls_redis.certificate)}"
    with closing(make_celery(url)) as celery:
        announce_work(celery, "cuda")
    assert tls_redis.client.delete("cuda") == (fault is None)
    assert (fault or "") in caplog.text


def test_another_programs_celery_setting_is_ignored(redis_server, monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "memory://")
    with closing(make_celery(redis_server.url)) as celery:
        announce_work(celery, "cuda")
    assert redis_server.client.delete("cuda")


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1:6379",
        "reddis://:hunter2@127.0.0.1/0",
        "redis:/:hunter2@127.0.0.1/0",
        "redis://:hunter2@127.0.0.1:port/0",
        "redis://:hunter2@127.0.0.1/first",
        "redis://:hunter2@127.0.0.1/0?tls=true",
        "rediss://:hunter2@127.0.0.1/0?ssl_ca_cert=ca.pem",
        "rediss://:hunter2@127.0.0.1/0?ssl_cert_reqs=REQUIRED",
    ],
)
def test_a_mistyped_url_names_its_setting_and_not_its_password(url):
    with pytest.raises(SpecError, match="OPTBENCH_BROKER_URL") as refusal:
        make_celery(url)
    assert "hunter2" not in str(refusal.value)


def test_the_command_line_says_so_in_one_line(tmp_path):
    ended = Deployment(tmp_path, broker_url="reddis://127.0.0.1").run("jobs")
    assert ended.returncode == 2
    assert ended.stderr.startswith("error: OPTBENCH_BROKER_URL")
    assert ended.stderr.count("\n") == 1
