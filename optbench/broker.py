"""The Celery app. A message only says "there is work": the database knows what it is."""

import logging

from celery import Celery
from kombu.exceptions import OperationalError

from optbench.spec.runs import DeviceType

TRAIN_TASK = "optbench.train"

log = logging.getLogger(__name__)


def make_celery(broker_url: str) -> Celery:
    app = Celery("optbench", broker=broker_url, set_as_current=False, fixups=[])
    app.conf.update(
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
    return app


def announce_work(celery: Celery, device: DeviceType | None) -> None:
    """Wake a worker now. A job with no device has no worker yet, and the first one looks anyway."""
    if device is None:
        return
    try:
        celery.send_task(TRAIN_TASK, args=[device], queue=device, expires=60)
    except OperationalError as error:
        log.warning("The broker is unreachable, so workers find this job by polling: %s", error)
