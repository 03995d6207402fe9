"""Requests take turns, so that one user's flood cannot hold every thread.

They wait in the event loop, where waiting costs nothing.
"""

from asyncio import Semaphore
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool

# Requests at once on each route. More would only share the interpreter's one lock.
FOR_ONE_USER, FOR_ALL_USERS = 2, 8


class Turns:
    def __init__(self) -> None:
        self._own: dict[object, Semaphore] = defaultdict(lambda: Semaphore(FOR_ONE_USER))
        self._shared: dict[object, Semaphore] = defaultdict(lambda: Semaphore(FOR_ALL_USERS))

    @asynccontextmanager
    async def take(self, user: str, route: object) -> AsyncIterator[None]:
        async with self._own[user, route], self._shared[route]:
            yield


def turn(request: Request) -> AbstractAsyncContextManager[None]:
    """For a request whose caller is known."""
    turns: Turns = request.app.state.turns
    return turns.take(request.state.caller.name, request.scope["endpoint"])


async def paced(request: Request, pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    """A turn for making each piece, and none for sending it: a client may never read."""
    while True:
        async with turn(request):
            piece = await run_in_threadpool(next, pieces, None)
        if piece is None:
            return
        yield piece


async def _wait_for_turn(request: Request) -> AsyncIterator[None]:
    """A request with a body takes none here: its client may never finish sending."""
    async with turn(request) if request.method == "GET" else nullcontext():
        yield


IN_TURN = Depends(_wait_for_turn, scope="function")
