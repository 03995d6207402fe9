"""What a client raises.

OptbenchError
    Unreachable         no answer, even after retries
    JobFailed           `wait` saw the job fail or be cancelled
    StillRunning        `wait` ran out of time
    ApiError            the server said no
        Invalid         400, 413, 422
        Unauthorized    401
        Forbidden       403
        NotFound        404
        Conflict        409
        TooMany         429
        ServerError     5xx
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from optbench.terminal import printable

if TYPE_CHECKING:
    from optbench.client.jobs import Job
    from optbench.results.jobs import ErrorDocument


class OptbenchError(Exception):
    def __str__(self) -> str:
        # A message may quote a teammate's label or a plugin's traceback.
        return printable(self.args[0])


class Unreachable(OptbenchError):
    pass


class JobFailed(OptbenchError):
    def __init__(self, message: str, job: "Job") -> None:
        super().__init__(message, job)
        self.job = job


class StillRunning(OptbenchError, TimeoutError):
    pass


class ApiError(OptbenchError):
    def __init__(
        self,
        detail: str,
        status: int,
        faults: Sequence["ErrorDocument.Fault"] = (),
        retry_after: float | None = None,
    ) -> None:
        super().__init__(detail, status, faults, retry_after)
        self.detail, self.status, self.retry_after = detail, status, retry_after
        self.faults = list(faults)
        """Each `field` that is wrong, with a `message` that gives the mend."""


class Invalid(ApiError):
    pass


class Unauthorized(ApiError):
    pass


class Forbidden(ApiError):
    pass


class NotFound(ApiError):
    pass


class Conflict(ApiError):
    pass


class TooMany(ApiError):
    pass


class ServerError(ApiError):
    pass


def kind_of(status: int) -> type[ApiError]:
    kinds: dict[int, type[ApiError]] = {
        400: Invalid,
        401: Unauthorized,
        403: Forbidden,
        404: NotFound,
        409: Conflict,
        413: Invalid,
        422: Invalid,
        429: TooMany,
    }
    return ServerError if status >= 500 else kinds.get(status, ApiError)
