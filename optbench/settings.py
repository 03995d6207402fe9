"""Settings, read from `OPTBENCH_*` environment variables."""

from pathlib import Path
from typing import Annotated

import platformdirs
from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from optbench.spec.errors import SpecError
from optbench.spec.limits import Limits

Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(
        env_prefix="OPTBENCH_", env_ignore_empty=True, use_attribute_docstrings=True
    )

    home: Folder = Field(default_factory=lambda: platformdirs.user_data_path("optbench"))
    """The embedded database, token and artifacts, and what a worker downloads."""
    data_dir: Folder | None = None
    """Where data sets are looked for first. It may be read-only."""
    database_url: str | None = Field(None, repr=False)
    """Postgres, for a team; by default SQLite in the home."""
    broker_url: str = Field("memory://localhost", repr=False)
    """Redis, for a team."""
    artifact_url: str | None = Field(None, repr=False)
    """A shared folder or an fsspec URL, for checkpoints and other files; by default in the home."""
    slice_seconds: PositiveFloat = 60
    """How long a stack trains between checkpoints, and so the most that a newcomer waits."""
    lease_seconds: PositiveFloat = 30
    """How long a silent worker keeps its runs."""
    stall_seconds: PositiveFloat = 600
    """How long a trainer may go without finishing a pass before it counts as hung."""
    keep_checkpoint_days: PositiveFloat = 7
    """How long a cancelled run can go on from where it stopped."""
    accelerators: bool = True
    """False trains every run in the plain loop alone, which is slower."""
    max_stack_width: PositiveInt | None = None
    """A cap on the runs that a worker trains together; 1 makes results independent of the queue."""

    @property
    def is_embedded(self) -> bool:
        return self.database_url is None

    @property
    def downloads(self) -> Path:
        return self.home / "data"

    @property
    def uploads(self) -> Path:
        """This machine's copies of uploaded data sets."""
        return self.home / "uploads"

    @property
    def token_file(self) -> Path:
        return self.home / "token"


def read_settings() -> Settings:
    """Raises SpecError, naming the variable."""
    try:
        return Settings()
    except ValidationError as error:
        fault = error.errors()[0]
        raise SpecError(f"OPTBENCH_{fault['loc'][0]}".upper(), fault["msg"]) from None
