"""Throwaway Postgres and Redis servers, and optbench processes, on free loopback ports."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx2
import redis


class NotInstalled(Exception):
    pass


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=90, every=0.05, ignoring=()):
    """The condition's first true value. The limit only keeps a test from hanging."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if value := condition():
                return value
        except ignoring as error:
            value = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"still {value!r} after {seconds} s")
        time.sleep(every)


def postgres_program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    if not (found := debian[-1] if debian else shutil.which(name)):
        raise NotInstalled("Postgres is not installed: apt-get install postgresql")
    return str(found)


class Postgres:
    def __init__(self, durable=False):
        initdb = postgres_program("initdb")
        self.port, self._durable = free_port(), durable
        self._folder = Path(tempfile.mkdtemp(prefix="optbench-postgres-"))
        # Postgres refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self._folder, self.user)
        self._run(initdb, "--username=optbench", "--auth=trust", "--encoding=UTF8", "--no-sync")
        self.start()

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -N 300 {'' if self._durable else '-F'}"
        self._run(postgres_program("pg_ctl"), "start", "-o", options, "-l", self._folder / "log")

    def stop(self, mode="immediate"):
        self._run(postgres_program("pg_ctl"), "stop", "-m", mode)

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def url(self, database):
        return f"postgresql://optbench@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        create = [postgres_program("createdb"), "--maintenance-db", self.url("postgres"), name]
        subprocess.run(create, check=True)
        return self.url(name)

    def _run(self, *command):
        subprocess.run(
            [*command, "-D", self._folder / "data"],
            user=self.user,
            cwd=self._folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )


class PgBouncer:
    """In transaction mode, with fewer connections to the server than it has clients."""

    def __init__(self, postgres):
        if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
            raise NotInstalled("PgBouncer is not installed: apt-get install pgbouncer")
        self.port, self._postgres = free_port(), postgres
        self._config = tempfile.NamedTemporaryFile("w", suffix=".ini")  # noqa: SIM115
        self._config.write(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=optbench\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = any\npool_mode = transaction\n"
            "default_pool_size = 3\nserver_round_robin = 1\n"
        )
        self._config.flush()
        Path(self._config.name).chmod(0o644)
        self.process = subprocess.Popen([program, "-q", self._config.name], user=postgres.user)
        address = ("127.0.0.1", self.port)
        wait_for(lambda: socket.create_connection(address).close() or True, ignoring=OSError)

    def new_database(self):
        return self._postgres.new_database().replace(f":{self._postgres.port}/", f":{self.port}/")

    def close(self):
        self.process.kill()
        self.process.wait()
        self._config.close()


class Redis:
    def __init__(self):
        if not shutil.which("redis-server"):
            raise NotInstalled("Redis is not installed: apt-get install redis-server")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_for(self.client.ping, ignoring=redis.ConnectionError)

    def stop(self):
        self.process.kill()
        self.process.wait()

    close = stop


class Deployment:
    """Real `optbench` processes that share settings. Embedded, unless given a database URL."""

    def __init__(self, folder, **settings):
        self.folder, self.port = Path(folder), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.home = self.folder / "home"
        self.processes = []
        self.program = [sys.executable, "-m", "optbench"]
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("OPTBENCH_") or name == "OPTBENCH_DATA_DIR"
        }
        self.environment = inherited | _variables({"home": self.home} | settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.send_signal(signal.SIGCONT)
            process.kill()
            process.wait()

    def run(self, *arguments, **settings):
        """Run a command to its end."""
        return subprocess.run(
            [*self.program, *map(str, arguments)],
            env=self.environment | _variables(settings),
            capture_output=True,
            text=True,
            timeout=600,
        )

    def start(self, *arguments, **settings):
        """Start a command. Its output goes to the file `process.log`."""
        log = self.folder / f"{arguments[0]}-{len(self.processes)}.log"
        with log.open("w") as output:
            environment = self.environment | _variables(settings)
            command = [*self.program, *map(str, arguments)]
            process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        process.log = log
        self.processes.append(process)
        return process

    def serve(self, *arguments, **settings):
        process = self.start("serve", "--port", self.port, *arguments, **settings)

        def answers():
            assert process.poll() is None, process.log.read_text()
            return httpx2.get(f"{self.url}/healthz", trust_env=False).is_success

        wait_for(answers, ignoring=httpx2.TransportError)
        return process

    def token(self, user, *options):
        created = self.run("token", "create", user, *options)
        assert created.returncode == 0, created.stderr
        return created.stdout.strip()

    def http(self, token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx2.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)


def finished(http, job, seconds=240):
    """The job, once it has ended."""

    def ended():
        current = http.get(f"/v1/jobs/{job['id']}").raise_for_status().json()
        return current["finished_at"] and current

    return wait_for(ended, seconds, every=0.1)


def _variables(settings):
    return {f"OPTBENCH_{name.upper()}": str(value) for name, value in settings.items()}
