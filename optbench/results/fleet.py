"""Workers and the queue, as the API returns them."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from optbench.results.jobs import Job
from optbench.spec.catalog.plugins import Plugins
from optbench.spec.runs import DeviceType


class Inventory(BaseModel):
    """What a trainer can run."""

    device_type: DeviceType
    fingerprint: str
    revisions: dict[str, str]
    """What the fingerprint is the hash of, by part."""
    environment: dict[str, Any]
    plugins: Plugins
    obstacle: str | None = None
    """Why it cannot train just now."""
    torch_settings: list[str] = Field(default_factory=list)
    """As its plugins left them. They are in the fingerprint."""
    installation: str = ""
    """What the fingerprint was before any plugin had loaded."""


class Holding(BaseModel):
    job_id: str
    job_name: str
    owner: str
    runs: int
    since: datetime


class Worker(BaseModel):
    """One slot of a worker process: a GPU, or a share of the CPU."""

    name: str
    device: str
    hardware: str
    fingerprint: str
    plugins: list[str]
    obstacle: str | None = Field(description="Why it takes no work just now.")
    holding: Holding | None
    seen_at: datetime


class Share(BaseModel):
    user: str
    usage_seconds: float = Field(description="Decayed device-seconds. The least goes first.")
    device_seconds: float = Field(description="Device-seconds of all time.")
    queued_runs: int
    running_runs: int


class Queue(BaseModel):
    users: list[Share] = Field(description="In the order in which they would be served.")
    running: list[Job]
    waiting: list[Job]
    workers: list[Worker]
