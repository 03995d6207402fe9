"""For load balancers and Prometheus. These need no token, so they name nobody."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import get_args

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from optbench.api.dependencies import TheService
from optbench.spec.runs import DeviceType
from optbench.store.database import Database
from optbench.store.reads import overview

router = APIRouter(tags=["probes"])


@router.get("/healthz")
async def is_alive() -> dict[str, str]:
    """The process answers."""
    return {"status": "ok"}


@router.get("/readyz")
async def is_ready(service: TheService) -> dict[str, str]:
    """The database answers. The broker need not: workers poll without it."""
    await asyncio.to_thread(service.db.ping)  # not one of the threads that requests wait for
    return {"status": "ok"}


@router.get("/metrics", response_class=Response)
def get_metrics(service: TheService) -> Response:
    """Prometheus metrics of the whole deployment."""
    return Response(generate_latest(_Deployment(service.db)), media_type=CONTENT_TYPE_LATEST)


@dataclass
class _Deployment(Collector):
    db: Database

    def collect(self) -> Iterator[Metric]:
        totals = overview.read_totals(self.db)
        slots = Counter(
            (
                slot.device.partition(":")[0],
                "busy" if slot.holding else "blocked" if slot.obstacle else "idle",
            )
            for slot in overview.list_workers(self.db)
        )
        for name, counts in (("jobs", totals.jobs), ("runs", totals.runs)):
            gauge = GaugeMetricFamily(
                f"optbench_{name}", f"The {name} in each state.", labels=["state"]
            )
            for state, count in counts.items():
                gauge.add_metric([state], count)
            yield gauge
        gauge = GaugeMetricFamily("optbench_slots", "Live slots.", labels=["device", "state"])
        for labels in product(get_args(DeviceType), ("busy", "idle", "blocked")):
            gauge.add_metric(labels, slots[labels])
        yield gauge
        yield GaugeMetricFamily(
            "optbench_longest_wait_seconds",
            "The age of the oldest job that has not started.",
            totals.longest_wait,
        )
        yield CounterMetricFamily(
            "optbench_device_seconds", "Time spent training.", totals.device_seconds
        )
