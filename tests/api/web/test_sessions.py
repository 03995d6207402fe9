import pytest
from fastapi.testclient import TestClient

from optbench.store.accounts import sessions
from optbench.store.accounts.users import create_token, revoke_token
from tests.store.team import spec


def is_signed_in(browser):
    return browser.get("/jobs", follow_redirects=False).status_code == 200


def test_a_visitor_is_sent_to_sign_in_and_back(app):
    response = TestClient(app).get("/jobs?tag=a", headers={"Accept": "text/html"})
    assert response.url.path == "/sign-in"
    assert response.url.params["next"] == "/jobs?tag=a"


def test_every_page_route_needs_a_session(app, team):
    job, visitor = team.submit(spec()).id, TestClient(app)
    reads = ["/", "/jobs", "/queue", "/leaderboard", "/new", "/runs/1", "/runs/1/chart"]
    reads += [f"/jobs/{job}", f"/jobs/{job}/chart", f"/jobs/{job}/export?format=spec"]
    assert {visitor.get(path).status_code for path in reads} == {401}


@pytest.mark.parametrize("origin", ["http://testserver:8123", "https://bench.example.org"])
def test_the_cookie_is_guarded_and_secure_behind_a_tls_proxy(app, service, origin):
    headers = {"Authorization": f"Bearer {create_token(service.db, 'owner')}", "Origin": origin}
    response = TestClient(app, "http://testserver:8123").post("/sign-in", headers=headers)
    cookie, *flags = response.headers["set-cookie"].split("; ")
    assert cookie.startswith("optbench-8123=")
    assert {"HttpOnly", "SameSite=lax"} <= set(flags)
    assert ("Secure" in flags) == origin.startswith("https")


@pytest.mark.parametrize("token", ["", "ob_00000000_wrong", "nonsense"])
def test_a_wrong_token_gets_no_cookie(app, token):
    response = TestClient(app).post("/sign-in", headers={"Authorization": f"Bearer {token}"})
    assert response.status_code == 401
    assert not response.cookies


def test_the_cookie_is_no_token_and_does_not_open_the_api(sign_in):
    browser = sign_in()
    cookie, secret = browser.cookies["optbench"], browser.token[12:]
    assert secret not in cookie
    assert secret.encode().hex() not in cookie
    assert browser.get("/v1/jobs").status_code == 401
    as_token = browser.get("/v1/jobs", headers={"Authorization": f"Bearer {cookie}"})
    assert as_token.json()["status"] == 401


@pytest.mark.parametrize("action", ["cancel", "retry", "seeds", "delete"])
def test_a_cookie_without_its_own_form_key_changes_nothing(sign_in, team, action):
    browser, job = sign_in(), team.submit(spec())
    for key in ("", sign_in().headers["X-Form-Key"]):
        for path in (f"/jobs/{job.id}/{action}", "/jobs", "/new/plan"):
            assert browser.post(path, json=spec(), headers={"X-Form-Key": key}).status_code == 403
    assert team.job(job).state == "queued"


def test_only_the_owner_may_cancel(sign_in, team):
    job = team.submit(spec())
    assert sign_in("other").post(f"/jobs/{job.id}/cancel").status_code == 403
    assert sign_in().post(f"/jobs/{job.id}/cancel").json()["state"] == "cancelled"


def test_signing_out_or_revoking_the_token_ends_a_session(sign_in, service):
    leaving, revoked = sign_in(), sign_in()
    assert is_signed_in(leaving)
    copied = leaving.cookies["optbench"]
    leaving.post("/sign-out")
    assert sessions.find_session(service.db, copied) is None
    revoke_token(service.db, revoked.token.split("_")[1])
    assert not is_signed_in(leaving)
    assert not is_signed_in(revoked)


def test_a_session_expires(service, monkeypatch):
    monkeypatch.setattr(sessions, "LIFETIME_SECONDS", -5)
    cookie = sessions.open_session(service.db, create_token(service.db, "owner")).cookie
    assert sessions.find_session(service.db, cookie) is None
