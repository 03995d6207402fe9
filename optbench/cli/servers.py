"""`optbench serve` and `optbench worker`."""

import logging
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import uvicorn

from optbench.cli.signals import stop_on_signals
from optbench.service import Service
from optbench.settings import read_settings
from optbench.spec.errors import SpecError
from optbench.store.accounts.users import local_token
from optbench.store.database import OUTAGES, connect
from optbench.store.queue.upkeep import end_lapsed
from optbench.store.reads.overview import list_workers
from optbench.worker.app import GRACE_SECONDS, POLL_SECONDS, Worker, is_on_this_host
from optbench.worker.devices import choose_devices
from optbench.worker.outages import patiently
from optbench.worker.trainer import start_trainers

log = logging.getLogger(__name__)


def serve_api(
    host: str, port: int, workers: int | None, plugins: Sequence[Path], accepts_code: bool
) -> None:
    settings, stopping = read_settings(), stop_on_signals()
    trains = settings.is_embedded if workers is None else workers > 0
    if (plugins or accepts_code) and not trains:
        raise SpecError(
            "--plugin" if plugins else "--accept-code",
            "plugins load in trainers: give it to `optbench worker`, or add --workers",
        )
    _log_to_stderr()
    trainers = start_trainers(settings, choose_devices(slots=workers) if trains else [], plugins)

    from optbench.api.app import create_app  # while the trainers start

    service = Service.open(settings)
    config = uvicorn.Config(
        create_app(service), host=host, port=port, access_log=False, timeout_graceful_shutdown=2
    )
    socket = config.bind_socket()
    with ExitStack() as stack:
        if trainers:
            stack.enter_context(
                Worker(service, trainers, accepts_code=accepts_code)
            ).wait_until_ready()
        else:
            threading.Thread(target=_outlive_workers, args=[service], daemon=True).start()
        if settings.is_embedded:
            token = local_token(service.db, settings.token_file)
            address = f"http://{f'[{host}]' if ':' in host else host}:{socket.getsockname()[1]}"
            # After the #, a token is neither sent to the server nor logged by a proxy.
            print(
                f"Sign in at {address}/sign-in#{token}\nThe token is in {settings.token_file}",
                flush=True,
            )
        if not stopping.is_set():
            uvicorn.Server(config).run([socket])


def work(
    devices: Sequence[str],
    slots: int | None,
    plugins: Sequence[Path],
    accepts_code: bool,
    until_idle: float | None,
) -> None:
    settings, stopping = read_settings(), stop_on_signals()
    _log_to_stderr()
    trainers = start_trainers(settings, choose_devices(devices, slots), plugins)
    service = patiently(lambda: Service.open(settings), stopping, seconds_when_stopping=0)
    with Worker(service, trainers, accepts_code=accepts_code) as worker:
        log.info("Training as %s", ", ".join(worker.slot_names))
        while not stopping.wait(until_idle and POLL_SECONDS):
            if until_idle and worker.has_idled(until_idle):
                log.info("Leaving after %g s with no work", until_idle)
                return
        log.info("Checkpointing before leaving")


def check_worker() -> None:
    """A health check for the worker's container."""
    if not any(is_on_this_host(slot.name) for slot in list_workers(connect(read_settings()))):
        sys.exit("error: no worker on this host has reported to the database lately")


def _outlive_workers(service: Service) -> None:
    """Workers revoke each other's leases, but nobody else would revoke the last one's."""
    while True:
        time.sleep(service.settings.lease_seconds)
        with suppress(*OUTAGES):
            if not list_workers(service.db):
                end_lapsed(service.db, GRACE_SECONDS)


def _log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("optbench").setLevel(logging.INFO)
