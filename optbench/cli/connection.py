"""The commands' client: of the server that the environment names, else of this machine's home."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2

from optbench.client import Client


def names_a_server() -> bool:
    return bool(os.environ.get("OPTBENCH_URL") or os.environ.get("OPTBENCH_TOKEN"))


def connect() -> AbstractContextManager[Client]:
    return Client() if names_a_server() else serving_here()


@contextmanager
def serving_here() -> Iterator[Client]:
    """The API on a thread. Its socket is in a folder that only this user can enter."""
    import uvicorn

    from optbench.api.app import create_app
    from optbench.api.dependencies import require_caller
    from optbench.service import Service
    from optbench.settings import read_settings
    from optbench.store.accounts.users import local_user

    with (
        closing(Service.open(read_settings())) as service,
        TemporaryDirectory(prefix="optbench-") as folder,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        caller = local_user(service.db)._replace(is_admin=service.settings.is_embedded)
        app = create_app(service)
        app.dependency_overrides[require_caller] = lambda: caller
        listener.bind(address := str(Path(folder) / "api"))
        listener.listen()
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", ws="none"))
        threading.Thread(target=server.run, args=([listener],), daemon=True).start()
        transport = httpx2.HTTPTransport(uds=address, verify=False)
        with Client("http://localhost", transport=transport) as client:
            yield client
