import pytest
from fastapi.testclient import TestClient

from optbench.api.app import create_app
from optbench.service import Service
from optbench.settings import Settings
from optbench.store.accounts.users import create_token
from tests.store.team import Team


@pytest.fixture(scope="module")
def service(tmp_path_factory, postgres):
    """On Postgres, which refuses more than SQLite does. No worker is running."""
    home = tmp_path_factory.mktemp("home")
    opened = Service.open(
        Settings(home=home, database_url=postgres.new_database(), max_upload_bytes=100_000)
    )
    yield opened
    opened.close()


@pytest.fixture(scope="module")
def app(service):
    return create_app(service)


@pytest.fixture(scope="module")
def team(service):
    return Team(service.db)


@pytest.fixture(scope="module")
def http(app, service):
    return TestClient(app, headers={"Authorization": f"Bearer {create_token(service.db, 'owner')}"})
