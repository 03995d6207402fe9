import shutil

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect, sync_playwright

from optbench.store.accounts.users import create_token
from tests.api.web.browsers import PATIENCE


@pytest.fixture(scope="module")
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("apt-get install chromium")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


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
