"""How much one request may ask for. Each limit is the setting `OPTBENCH_<NAME>`."""

from pydantic import BaseModel, ConfigDict

from optbench.spec.errors import SpecError


class Limits(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    max_spec_bytes: int = 2**20
    """The size of one spec."""
    max_runs: int = 10_000
    """Runs in one job."""
    max_job_bytes: int = 32 * 2**20
    """A job's runs times the size of its largest workload or configuration, written out."""
    max_steps: int = 10**7
    """Steps in one run."""
    max_queued_runs: int = 50_000
    """Unfinished runs of one user."""
    max_parameters: int = 10**9
    """Parameters in one model."""
    max_upload_bytes: int = 2 * 2**30
    """The size of an uploaded data set, before and after decompression."""
    max_bundle_bytes: int = 16 * 2**20
    """The size of the code and files that are sent with a job."""

    def require(self, limit: str, amount: int, field: str, mend: str) -> None:
        most: int = getattr(self, limit)
        if amount > most:
            unit = limit.removeprefix("max_").replace("_", " ")
            asked = f"{amount:,}" if amount < 10**18 else "over 10^18"
            raise SpecError(
                field,
                f"{asked} {unit} is past the limit of {most:,} (OPTBENCH_{limit.upper()}); {mend}",
            )
