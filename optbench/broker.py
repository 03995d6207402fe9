"""The Celery app. A message only says "there is work": the database knows what it is."""

import logging
import re

from celery import Celery
from kombu.exceptions import OperationalError

from optbench.spec.errors import SpecError
from optbench.spec.runs import DeviceType

TRAIN_TASK = "optbench.train"

log = logging.getLogger(__name__)


def make_celery(broker_url: str) -> Celery:
    app = Celery("optbench", set_as_current=False, fixups=[])
    app.conf.update(
        # Another program's CELERY_BROKER_URL would override a plain `broker_url`.
        broker_read_url=broker_url,
        broker_write_url=broker_url,
        # Left to itself, kombu accepts any certificate. Options in the URL replace this one, and
        # then redis-py's defaults apply, which verify too.
        broker_use_ssl=broker_url.startswith("rediss:") and {"ssl_cert_reqs": "required"},
        accept_content=["json"],
        task_ignore_result=True,
        # Without these, publishing to a frozen Redis never returns.
        task_publish_retry=False,
        broker_transport_options={
            "socket_timeout": 1,
            "socket_connect_timeout": 1,
            "max_retries": 0,
        },
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        worker_disable_prefetch=not broker_url.startswith("memory:"),
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
    )
    try:
        _check(app, broker_url)
    except (KeyError, TypeError, ValueError):  # their messages may repeat a password
        raise SpecError(
            "OPTBENCH_BROKER_URL",
            "write it as redis://:PASSWORD@HOST:PORT/0, or with rediss:// for TLS, which takes "
            "options such as ?ssl_ca_certs=FILE",
        ) from None
    return app


def _check(app: Celery, url: str) -> None:
    """Without connecting: a broker that is down is no reason not to start."""
    if not re.match(r"(memory|rediss?|redis\+socket)://", url):
        raise ValueError
    with app.connection_for_write() as connection:
        if url.startswith(("redis:", "rediss:")):
            int(connection.virtual_host.strip("/") or 0)
        if connection.ssl:
            from redis import SSLConnection

            SSLConnection(**connection.ssl)


def announce_work(celery: Celery, device: DeviceType | None) -> None:
    """Wake a worker now. A job with no device has no worker yet, and the first one looks anyway."""
    if device is None:
        return
    try:
        celery.send_task(TRAIN_TASK, args=[device], queue=device, expires=60)
    except OperationalError as error:
        log.warning("The broker is unreachable, so workers find this job by polling: %s", error)
