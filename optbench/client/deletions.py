"""What a bulk delete would remove, with the means to go through with it."""

from dataclasses import dataclass, field
from typing import Any, Self

from optbench.client.connection import SLOW, Connection, route
from optbench.results.admin import Deletable, Deletion


@dataclass(frozen=True)
class PendingDeletion:
    """Nothing has been deleted yet."""

    items: list[Deletable]
    runs: int
    """The runs that would go too, as no other job shares them."""
    has_more: bool
    """More jobs match than one request deletes."""
    _server: Connection = field(repr=False)
    _path: str = field(repr=False)
    _request: dict[str, Any] = field(repr=False)

    @classmethod
    def ask(cls, server: Connection, kind: str, request: dict[str, Any]) -> Self:
        path = route("deletions", kind)
        found = server.post(Deletion, path, repeatable=True, json=request)
        confirmed = request | {"confirm": found.confirm}
        return cls(found.items, found.runs, found.has_more, server, path, confirmed)

    def delete(self) -> Deletion:
        """Exactly `items`. Raises Conflict, and deletes nothing, if other things match by now."""
        return self._server.post(
            Deletion, self._path, repeatable=False, json=self._request, timeout=SLOW
        )
