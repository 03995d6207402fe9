"""Training one job while a terminal watches. If the terminal goes, the job is cancelled."""

import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from optbench.bundles.bundle import Bundle
from optbench.bundles.selection import pack
from optbench.client.progress import showing_progress
from optbench.results.comparison import Report
from optbench.results.jobs import Job
from optbench.service import Service
from optbench.spec.errors import SpecError
from optbench.spec.limits import Limits
from optbench.store.accounts.users import local_user
from optbench.store.bundles import keep_snapshot
from optbench.store.queue import control
from optbench.store.queue.submissions import Submission, submit
from optbench.store.reads.jobs import get_job
from optbench.store.reads.results import read_comparison, read_results
from optbench.worker.app import Worker
from optbench.worker.outages import patiently
from optbench.worker.trainer import Trainer

POLL_SECONDS = 0.1


def train_here(
    service: Service, document: Any, trainers: Sequence[Trainer], stopping: threading.Event
) -> Report | None:
    """None when it was interrupted."""
    db, settings = service.db, service.settings
    caller = local_user(db)
    submission = Submission(caller.name, document, attended_for=settings.lease_seconds)
    code = _packed(trainers[0].setup.plugin_files, settings)
    with Worker(service, trainers, only_job=submission.job_id) as worker:
        worker.wait_until_ready()
        if stopping.is_set():
            return None
        job = submit(db, submission, settings)
        service.announce(job)
        try:
            if code:
                keep_snapshot(db, service.artifacts, job, code)
            job = _watch(service, job, stopping)
        finally:
            control.cancel(db, caller, job.id)
    if job.is_live:
        return None
    return Report(job=job, runs=read_results(db, job.id)[1], comparison=read_comparison(db, job.id))


def _packed(plugins: Sequence[Path], limits: Limits) -> Bundle | None:
    """The code as it is now, for the job's paper.zip. What could not be sent still trains here."""
    try:
        return replace(pack(plugins, limits), left_behind=frozenset()) if plugins else None
    except (SpecError, OSError):
        return None


def _watch(service: Service, job: Job, stopping: threading.Event) -> Job:
    # The wall clock, like the database's, runs on while a laptop sleeps. The monotonic one stops.
    seconds, attended_at = service.settings.lease_seconds, time.time()
    with showing_progress() as show:
        while job.is_live and not stopping.wait(POLL_SECONDS):
            if abs(time.time() - attended_at) > seconds / 4:
                patiently(partial(control.attend, service.db, job.id, seconds), stopping)
                attended_at = time.time()
            job = patiently(partial(get_job, service.db, job.id), stopping)
            show(job)
    return job
