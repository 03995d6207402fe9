"""Jobs, runs and series, as the API returns them and the client reads them."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, Field

from optbench.spec.fields import Options
from optbench.spec.job import Priority
from optbench.spec.plan import Phase
from optbench.spec.runs import Configuration, DeviceType, Group, NoDecay, Role, Workload
from optbench.spec.schedules import Schedule

Item = TypeVar("Item")

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
RunState = Literal[JobState, "diverged"]

LIVE: tuple[JobState, ...] = ("queued", "running")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="The `cursor` of the next page, if there is one.")


class Progress(BaseModel):
    fraction: float = Field(description="The share of all steps that is done, from 0 to 1.")
    runs: int
    finished: int = Field(description="Runs that succeeded, diverged or failed.")
    running: int
    diverged: int
    failed: int
    cached: int


class Waiting(BaseModel):
    code: Literal[
        "behind", "capped", "no_worker", "other_code", "missing_data", "device_full", "starting"
    ]
    message: str


class Job(BaseModel):
    id: str
    name: str
    owner: str
    state: JobState
    phase: Phase = Field(description="The stage that it has reached.")
    progress: Progress
    waiting: Waiting | None = Field(description="Why none of its runs is training.")
    error: str | None
    tags: list[str]
    priority: Priority
    device: DeviceType | None = Field(description="Unknown until a worker is there for it.")
    bundle: str | None = Field(None, description="The id of the code that was sent with it.")
    device_seconds: float
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    estimated_finish: datetime | None
    spec: dict[str, Any]

    @property
    def is_live(self) -> bool:
        return self.state in LIVE


class Cost(BaseModel):
    forward: int
    backward: int


class Remark(BaseModel):
    """Something that the trainer saw a run's code do, or fail to do. It becomes a finding."""

    code: str
    message: str
    mend: str


class Run(BaseModel):
    id: str
    state: RunState
    stop_reason: str | None
    error: str | None
    steps: int
    skipped_steps: int
    optimizer: str
    source: str | None = Field(None, description="The hash of the optimizer's plugin.")
    config: str
    hyperparameters: Options
    schedule: Schedule | None = None
    clip_grad_norm: float | None = None
    no_decay: list[NoDecay] = Field(default_factory=list)
    groups: dict[Role, Group] = Field(default_factory=dict)
    create_graph: bool = False
    workload: Workload
    seed: int
    summary: dict[str, Any]
    cost: Cost
    environment: dict[str, Any]
    remarks: list[Remark] = Field(default_factory=list)
    has_weights: bool = Field(False, description="Its trained weights can be downloaded.")

    @property
    def configuration(self) -> Configuration:
        return Configuration(**{name: getattr(self, name) for name in Configuration.model_fields})


class JobRun(Run):
    """A run as one job sees it. Its `config` names it among that job's configurations."""

    label: str
    phase: Phase
    cached: bool
    workload_index: int = Field(description="Its place among the job's workloads.")
    varied: dict[str, Any] = Field(description="What it takes on each of its entry's axes.")


class Series(BaseModel):
    name: str
    step: list[int]
    value: list[float | None]
    downsampled: bool


class TrainedWorkload(BaseModel):
    id: str = Field(description="Names its leaderboard.")
    workload: Workload
    runs: int


class ErrorDocument(BaseModel):
    """An error, as RFC 9457 lays it out."""

    class Fault(BaseModel):
        field: str
        message: str

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[Fault] = Field(default_factory=list)
