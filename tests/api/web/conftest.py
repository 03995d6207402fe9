import pytest
from fastapi.testclient import TestClient

from optbench.store.accounts.users import create_token


@pytest.fixture(scope="module")
def sign_in(app, service):
    """Makes a client that holds a session's cookie and form key, as a browser would."""

    def signed_in(user="owner"):
        browser, token = TestClient(app), create_token(service.db, user)
        answer = browser.post("/sign-in", headers={"Authorization": f"Bearer {token}"})
        browser.headers.update({"X-Form-Key": answer.json()["form_key"], "Accept": "text/html"})
        browser.token = token
        return browser

    return signed_in
