"""Usage, caps and bulk deletion: what is asked, and what is answered."""

from datetime import date, datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field

from optbench.results.jobs import JobState
from optbench.spec.fields import NonNegative, NotBoolean, Strict, Text

Period = Literal["day", "week", "month"]

MOST_JOBS_AT_ONCE = 5000


class UsageQuery(Strict):
    since: date | None = None
    """The first day, in UTC."""
    until: date | None = None
    """The last day, which is included."""
    by: Period | None = None
    """A row for each of these, and not one for the whole time."""
    user: Text | None = None


class Usage(BaseModel):
    period: date | None = Field(description="The first day of the day, week or month.")
    user: str
    gpu_seconds: float = 0
    cpu_seconds: float = 0
    max_devices: int | None = Field(description="The user's cap now.")


class Cap(Strict):
    max_devices: Annotated[int, Field(ge=0, lt=2**31), NotBoolean] | None
    """The most slots that train for the user at once. Null lifts the cap."""


class Confirmable(Strict):
    confirm: Text | None = None
    """The `confirm` of an earlier answer to the same request. Without it, nothing is deleted."""


class JobDeletion(Confirmable):
    """The jobs that meet every condition. One that has not ended must be named by id or state."""

    ids: list[Text] | None = Field(None, min_length=1, max_length=MOST_JOBS_AT_ONCE)
    state: JobState | None = None
    owner: Text | None = None
    tag: Text | None = None
    name: Text | None = None
    """A part of the name."""
    before: AwareDatetime | None = None
    """Submitted before this."""


class FileDeletion(Confirmable):
    """The uploads and bundles that no job uses."""

    older_than_seconds: NonNegative = 86_400
    """Newer ones are spared, since their job may be on its way."""


class Deletable(BaseModel):
    kind: str = Field(description="job, upload or bundle.")
    id: str
    description: str
    owner: str
    created_at: datetime


class Deletion(BaseModel):
    items: list[Deletable]
    runs: int = Field(0, description="The runs that go too, as no other job shares them.")
    has_more: bool = Field(False, description="More jobs match than one request deletes.")
    confirm: str = Field(description="Send it back to delete exactly these.")
    is_done: bool
