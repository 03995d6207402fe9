"""Requests to `/v1`: typed answers, our own errors, and retries where they are safe."""

import math
import random
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import httpx2
from pydantic import BaseModel, ValidationError

from optbench.atomic import replacing
from optbench.client.errors import ApiError, OptbenchError, Unreachable, kind_of
from optbench.client.files import FilePath, destination
from optbench.results.jobs import ErrorDocument, Page

Answer = TypeVar("Answer")
Model = TypeVar("Model", bound=BaseModel)

PAGE_SIZE = 500
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 5
# For routes that convert a whole file before they answer.
SLOW = httpx2.Timeout(1800, connect=10)

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)


def route(*parts: str | int) -> str:
    return "/v1/" + "/".join(quote(str(part), safe="").replace(".", "%2E") for part in parts)


def only_once(idempotency_key: str | None) -> dict[str, str]:
    """Headers under which a request is safe to repeat."""
    return {"Idempotency-Key": idempotency_key or secrets.token_hex(16)}


class Backoff:
    """Pauses between the attempts at one request, for `patience` seconds from its first failure."""

    def __init__(self, patience: float, repeatable: bool = True) -> None:
        self._patience, self._repeatable = patience, repeatable
        self._deadline: float | None = None
        self._pause = FIRST_PAUSE_SECONDS

    def pause_or_raise(self, error: OptbenchError) -> None:
        self._deadline = self._deadline or time.monotonic() + self._patience
        asked = error.retry_after if isinstance(error, ApiError) else None
        pause = max(asked or 0, self._pause * random.uniform(0.5, 1))
        if not self._may_repeat(error) or time.monotonic() + pause > self._deadline:
            raise error
        time.sleep(pause)
        self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)

    def _may_repeat(self, error: OptbenchError) -> bool:
        if not isinstance(error, ApiError):
            was_lost = isinstance(error, Unreachable)
            return was_lost and (self._repeatable or isinstance(error.__cause__, _NEVER_SENT))
        if error.status == 429:
            return error.retry_after is not None
        # Even a 503 may follow a commit whose acknowledgement was lost.
        return self._repeatable and error.status in (502, 503, 504)


@dataclass(frozen=True)
class Connection:
    http: httpx2.Client
    patience: float

    @contextmanager
    def stream(
        self, method: str, path: str, params: Mapping[str, Any] | None = None, **options: Any
    ) -> Iterator[httpx2.Response]:
        """One attempt. Its body is still to be read."""
        given = {name: value for name, value in (params or {}).items() if value is not None}
        try:
            with self.http.stream(method, path, params=given, **options) as response:
                if not response.is_success:
                    raise _refusal(response)
                yield response
        except httpx2.RequestError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            raise Unreachable(
                f"no answer from {self.http.base_url} ({cause}); "
                "check OPTBENCH_URL, and that `optbench serve` is running"
            ) from error

    def persist(self, attempt: Callable[[], Answer], repeatable: bool = True) -> Answer:
        """`repeatable` says that doing it twice is the same as doing it once."""
        backoff = Backoff(self.patience, repeatable)
        while True:
            try:
                return attempt()
            except OptbenchError as error:
                backoff.pause_or_raise(error)

    def fetch(self, method: str, path: str, **options: Any) -> bytes:
        with self.stream(method, path, **options) as response:
            return response.read()

    def get(self, model: type[Model], path: str, /, **params: Any) -> Model:
        return self.parse(model, self.persist(lambda: self.fetch("GET", path, params=params)))

    def post(self, model: type[Model], path: str, *, repeatable: bool, **options: Any) -> Model:
        body = self.persist(lambda: self.fetch("POST", path, **options), repeatable)
        return self.parse(model, body)

    def download(self, path: str, to: FilePath, /, **params: Any) -> Path:
        """The file appears whole, or not at all."""
        file = Path(to).expanduser()

        def attempt() -> None:
            with (
                replacing(destination(file)) as output,
                self.stream("GET", path, params, timeout=SLOW) as response,
            ):
                output.writelines(response.iter_bytes())

        self.persist(attempt)
        return file

    def collect(
        self, page: type[Page[Answer]], path: str, /, limit: int | None = None, **params: Any
    ) -> list[Answer]:
        """The items of every page, or the first `limit` of them."""
        items: list[Answer] = []
        cursor, most = None, math.inf if limit is None else limit
        while len(items) < most:
            size = min(most - len(items), PAGE_SIZE)
            got = self.get(page, path, limit=size, cursor=cursor, **params)
            items += got.items
            if (cursor := got.next) is None:
                break
        return items

    def parse(self, model: type[Model], body: bytes | str) -> Model:
        try:
            return model.model_validate_json(body, context=self)
        except ValidationError as error:
            raise OptbenchError(
                f"cannot read the answer of {self.http.base_url}; "
                "check that it is an optbench server of the same version"
            ) from error


def _refusal(response: httpx2.Response) -> ApiError:
    status, asked = response.status_code, response.headers.get("Retry-After", "")
    retry_after = float(asked) if asked.isdecimal() else None
    try:
        problem = ErrorDocument.model_validate_json(response.read())
    except ValidationError:  # a proxy's own page, or another program on that port
        detail = f"{response.url.copy_with(query=None)} answered {status} {response.reason_phrase}"
        if response.has_redirect_location:
            detail += f"; it points to {response.headers['Location']}"
        return kind_of(status)(detail, status, (), retry_after)
    return kind_of(status)(problem.detail, status, problem.errors, retry_after)
