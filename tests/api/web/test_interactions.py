"""What a reader does on the pages, at a desk and on a phone. Nothing trains: see `plain_loss`."""

import re
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from playwright.sync_api import expect

from optbench.bundles.bundle import Bundle
from optbench.results.progress import Outcome
from optbench.store.accounts.users import Caller, create_token
from optbench.store.queue import control, leases, slots
from optbench.store.reads.jobs import get_job
from tests.api.made_up import plain_job, plain_loss, plainly_trained
from tests.api.test_bundles import ACCEPTING, CODE, inspecting
from tests.api.web.browsers import SCREENS, choices, touch, watched
from tests.servers import free_port, wait_for
from tests.store.team import spec

RATES = {"adam": 0.1, "sgd": 0.01}
ENTRIES = [{"name": name, "lr": rate} for name, rate in RATES.items()]
WRITTEN = """\
# Mine.
workload: {model: mlp, dataset: digits}
optimizers: [adam, sgd]
device: cuda
"""
TRACEBACK = """\
Traceback (most recent call last):
  File "mine.py", line 9, in step
    state["x"]
KeyError: 'x'
"""


@pytest.fixture(scope="module")
def url(app):
    port = free_port()
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_level="error"))
    thread = threading.Thread(target=server.run)
    thread.start()
    wait_for(lambda: server.started)
    yield f"http://127.0.0.1:{port}"
    server.should_exit = True
    thread.join()


@pytest.fixture(scope="module")
def token(service, team):
    return create_token(service.db, "owner")


@pytest.fixture(scope="module")
def screens(chromium, url, token):
    with (
        watched(chromium, url, base_url=url, **SCREENS["desktop"]) as desktop,
        watched(chromium, url, base_url=url, **SCREENS["phone"]) as phone,
    ):
        desktop.is_phone, phone.is_phone = False, True
        for page in (desktop, phone):
            page.goto(f"/sign-in#{token}")
            page.wait_for_url("**/jobs")
        yield {"desktop": desktop, "phone": phone}


@pytest.fixture(params=SCREENS)
def page(request, screens):
    page = screens[request.param]
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    assert page.faults == []


@pytest.fixture(scope="module")
def job(team):
    return plain_job(team, ENTRIES, steps=4000)


def drawn(page, path, key="train_loss"):
    page.goto(path)
    figure = page.locator(f"figure#{key}")
    figure.scroll_into_view_if_needed()
    expect(figure.locator("svg.marks")).to_be_visible()
    return figure


def spot(figure, share):
    """So far across the plot, and halfway up."""
    box = figure.locator(".role-frame > g > .background").bounding_box()
    return box["x"] + share * box["width"], box["y"] + box["height"] / 2


def ticks(figure, axis):
    labels = figure.locator(".role-axis-label").nth("xy".index(axis)).locator("text")
    return [float(text.replace(",", "")) for text in labels.all_text_contents()]


def readings(figure):
    step = int(re.sub(r"\D", "", figure.locator(".place").text_content()))
    return step, figure.locator(".reading").all_text_contents()


def expected_readings(step):
    return [f"{plain_loss(rate, 1, step):#.4g}" for rate in RATES.values()]


@contextmanager
def zooming(page):
    """Yields a list, which gets the limits once the chart is drawn anew for them."""
    limits = []
    with page.expect_response(re.compile("series=train_loss.*x_min|x_min.*series=train_loss")):
        yield limits
    limits += [float(choices(page)[f"train_loss.x_{end}"][0]) for end in ("min", "max")]


def test_zoom_pan_and_crosshair_by_mouse_or_touch(page, job):
    figure = drawn(page, f"/jobs/{job.id}")
    with zooming(page) as limits:
        if page.is_phone:
            touch(page, *([spot(figure, 0.5 - d), spot(figure, 0.5 + d)] for d in (0.03, 0.1, 0.3)))
        else:
            page.mouse.move(*spot(figure, 0.45))
            page.mouse.down()
            page.mouse.move(*spot(figure, 0.55), steps=2)
            page.mouse.up()
    assert limits == pytest.approx([1800, 2200], abs=60)
    expect(figure.locator(".note")).to_have_text("Line: mean of 3 seeds. Band: least to greatest.")
    assert all(limits[0] <= tick <= limits[1] for tick in ticks(figure, "x"))

    (page.touchscreen.tap if page.is_phone else page.mouse.move)(*spot(figure, 0.25))
    step, values = readings(figure)
    assert step == pytest.approx(0.75 * limits[0] + 0.25 * limits[1], abs=4)
    assert values == expected_readings(step)

    with zooming(page) as panned:
        if page.is_phone:
            touch(page, *([spot(figure, at), spot(figure, at + 0.4)] for at in (0.55, 0.45, 0.3)))
        else:
            page.keyboard.down("Shift")
            page.mouse.down()
            page.mouse.move(*spot(figure, 0), steps=2)
            page.mouse.up()
            page.keyboard.up("Shift")
    quarter = (limits[1] - limits[0]) / 4
    assert panned == pytest.approx([limit + quarter for limit in limits], abs=10)
    assert "x_min=" in figure.get_by_role("link", name="PDF").get_attribute("href")
    figure.get_by_role("button", name="Reset zoom").click()
    assert choices(page) == {}
    expect(figure.locator(".role-axis-label").first).to_contain_text("4,000")


def test_zoom_pan_and_crosshair_by_keyboard(page, job):
    figure = drawn(page, f"/jobs/{job.id}?train_loss.x_min=100&train_loss.x_max=200")
    plot = figure.locator(".plot")
    for key in ("Home", "PageDown", "ArrowRight", "ArrowRight", "ArrowLeft"):
        plot.press(key)
    assert readings(figure) == (121, expected_readings(121))
    with zooming(page) as limits:
        for key in ("Escape", "+", "Shift+ArrowRight"):
            plot.press(key)
    wait_for(lambda: choices(page) == {"train_loss.x_min": ["135"], "train_loss.x_max": ["185"]})
    assert limits[1] - limits[0] == pytest.approx(50)
    plot.press("0")
    assert choices(page) == {}


def test_twenty_entries_can_be_told_apart_though_one_blows_up(page, team):
    entries = [{"name": "adam", "label": f"entry {at}", "lr": at / 500} for at in range(1, 20)]
    many = plain_job(team, [*entries, {"name": "sgd", "lr": 1}], steps=100, seeds=2)
    figure = drawn(page, f"/jobs/{many.id}")
    assert 1.5 <= max(ticks(figure, "y")) <= 2.1
    expect(figure.locator(".plot")).to_contain_text("off the scale")
    assert figure.locator(".legend").evaluate("it => it.scrollHeight <= it.clientHeight")

    lines, name = figure.locator(".mark-line path"), figure.get_by_role("button", name="entry 7")
    if page.is_phone:
        page.get_by_label("Highlight").select_option("entry 7")
    else:
        name.hover()
    expect(lines.and_(page.locator(".faint"))).to_have_count(19)
    name.tap() if page.is_phone else name.click()
    expect(lines).to_have_count(19)
    another = page.locator("figure#boxes")
    another.scroll_into_view_if_needed()
    expect(another.get_by_role("button", name="entry 7", pressed=False)).to_be_visible()
    assert choices(page)["hide"] == ["entry 7"]
    figure.get_by_role("button", name="entry 3").dblclick()
    expect(lines).to_have_count(1)
    page.get_by_role("button", name="Show hidden lines").click()
    expect(lines).to_have_count(20)

    pairs = page.locator(".folded tbody tr:visible")
    expect(pairs).to_have_count(10)
    page.get_by_text("All 190 rows").click()
    expect(pairs).to_have_count(190)


def test_back_brings_every_choice_back_with_its_chart(page, job):
    figure = drawn(page, f"/jobs/{job.id}", "val_accuracy")
    figure.get_by_label("Series").select_option("test_loss")
    page.get_by_label("Along").select_option("epochs")
    page.get_by_role("heading", name="Runs").click()
    page.locator("#runs tbody a").first.click()
    expect(page.locator("#linked")).to_contain_text(job.id[:8])
    page.go_back()
    expect(page.locator("#runs table")).to_be_in_viewport()
    figure.scroll_into_view_if_needed()
    expect(figure.locator(".role-axis-title")).to_have_text(["epochs", "test loss"])
    expect(figure.get_by_label("Series")).to_have_value("test_loss")


def test_after_back_a_menu_or_a_filter_says_what_the_page_shows(page, team):
    three = plain_job(team, [*ENTRIES, {"name": "adamw", "lr": 0.05}], name=f"Été {page.is_phone}")
    page.goto(f"/jobs/{three.id}")
    page.get_by_label("Baseline").select_option("sgd")
    expect(page.locator("#tables tbody tr")).to_have_count(2)
    page.go_back()
    expect(page.locator("#tables tbody tr")).to_have_count(3)
    expect(page.get_by_label("Baseline")).to_have_value("")

    page.goto("/jobs")
    page.get_by_label("Name").fill(f"éTÉ {page.is_phone}")
    page.get_by_label("Tag").fill(" ")
    page.get_by_label("State").select_option("succeeded")
    page.wait_for_url(re.compile("state=succeeded"))
    expect(page.locator("#jobs .name")).to_have_text([three.name])
    page.go_back()
    expect(page.get_by_label("Name")).to_have_value("")
    expect(page.get_by_label("State")).to_have_value("")


def test_another_workload_keeps_the_metric_and_the_verdict(page, team):
    short = {"steps": 20, "eval_every": 10}
    both = [{"model": "mlp", "dataset": name} | short for name in ("digits", "diabetes")]
    page.goto(f"/jobs/{plain_job(team, ENTRIES, workload=both).id}?workload=1&x=passes")
    headline = page.locator(".verdict").text_content()
    page.locator("select[name=workload]").select_option("0")
    expect(page.locator("#ranking thead")).to_contain_text("test accuracy")
    expect(page.locator(".verdict")).to_have_text(headline)
    assert choices(page) == {"workload": ["0"], "x": ["passes"]}


def test_every_configuration_of_a_tuned_job_is_drawn(page, team):
    searched = [{"name": name, "lr": {"log_uniform": [1e-3, 1e-1]}} for name in RATES]
    figure = drawn(page, f"/jobs/{plain_job(team, searched, tune={'budget': 4}).id}")
    expect(figure.locator(".mark-line path")).to_have_count(2)
    page.get_by_label("Show").select_option("all")
    expect(figure.locator(".mark-line path")).to_have_count(8)


@pytest.fixture(scope="module")
def by_size(team):
    sizes = {
        "model": "mlp",
        "dataset": "digits",
        "batch_size": [16, 32],
        "steps": 20,
        "eval_every": 10,
    }
    grids = [{"name": name, "lr": [rate, 2 * rate]} for name, rate in RATES.items()]
    return plain_job(team, grids, workload=sizes)


def test_a_chart_of_several_panels_shows_one_and_has_a_menu(page, by_size):
    figure = drawn(page, f"/jobs/{by_size.id}", "transfer")
    first = figure.locator(".mark-line path").first.get_attribute("d")
    figure.get_by_label("Panel").select_option("sgd")
    expect(figure.locator(".mark-line path").first).not_to_have_attribute("d", first)
    figure.get_by_role("button", name="batch_size 16").click()
    figure = drawn(page, page.url, "transfer")
    expect(figure.locator(".mark-line path")).to_have_count(1)
    expect(figure.get_by_label("Panel")).to_have_value("sgd")


def test_a_chart_far_from_the_screen_waits_but_is_printed(page, by_size):
    page.goto(f"/jobs/{by_size.id}", wait_until="networkidle")
    expect(page.locator("figure#gaps svg")).to_have_count(0)
    count = "window.printed = document.querySelectorAll('svg.marks').length"
    page.evaluate(f"addEventListener('afterprint', () => {count})")
    page.pdf()
    assert page.evaluate("printed") == page.locator("figure").count()


def test_the_leaderboard_leads_to_a_row_s_runs_and_a_run_to_its_jobs(page, team):
    job = plain_job(team, [{"name": "adam", "lr": [0.1, 0.2]}], steps=30 + 10 * page.is_phone)
    page.goto("/leaderboard")
    page.locator("tbody a").first.click()
    expect(page.locator("tbody tr")).to_have_count(6)
    page.locator("tbody a").first.click()
    page.locator("#linked").get_by_role("link").click()
    page.wait_for_url(f"/jobs/{job.id}")


def test_retry_works_before_the_chart_library_has_loaded(page, team):
    slot, failed = team.slot(), team.submit(spec([0.7], cache=False))
    team.commit(team.claim(slot), 3, Outcome("failed", "error", TRACEBACK))
    held_back = []
    page.route("**/vega.js*", lambda route: held_back.append(route))
    page.goto(f"/jobs/{failed.id}", wait_until="commit")
    expect(page.locator(".cause strong")).to_have_text("KeyError: 'x'")
    expect(page.get_by_text("most recent call last")).to_be_hidden()
    page.get_by_role("button", name="Retry").click(no_wait_after=True)
    expect(page.locator("h1")).to_contain_text("queued")
    assert held_back
    page.unroute_all(behavior="ignoreErrors")
    page.goto("/jobs")
    control.cancel(team.db, Caller("owner"), failed.id)


def test_a_live_page_keeps_its_series_zoom_focus_and_scroll(page, team):
    workload = {"model": "mlp", "dataset": "digits", "steps": 1000, "eval_every": 10}
    live = team.submit(
        {"workload": workload, "optimizers": ENTRIES[:1], "seeds": 1, "cache": False}
    )
    held = team.claim(team.slot())

    def train(start, stop):
        reached = {run.id: plainly_trained(run, start, stop) for run in held.runs}
        leases.report(team.db, leases.Renewal(held.fence, "slot", 600), stop // 100, reached)

    train(0, 100)
    asked = "val_accuracy.series=test_loss&val_accuracy.x_min=50&val_accuracy.x_max=150&open=runs"
    figure = drawn(page, f"/jobs/{live.id}?{asked}", "val_accuracy")
    page.locator("#runs tbody a").focus()
    line = figure.locator(".mark-line path")
    before = line.get_attribute("d"), ticks(figure, "x"), page.evaluate("scrollY")
    train(100, 200)
    expect(page.locator("#runs tbody")).to_contain_text("200")
    expect(line).not_to_have_attribute("d", before[0])
    assert (ticks(figure, "x"), page.evaluate("scrollY")) == before[1:]
    expect(figure.locator(".role-axis-title").last).to_have_text("test loss")
    expect(page.locator("#runs tbody a")).to_be_focused()
    control.cancel(team.db, Caller("owner"), live.id)
    leases.commit(team.db, held.fence, {}, {}, {})


def test_names_and_a_width_for_a_paper_reach_the_download(page, job):
    figure = drawn(page, f"/jobs/{job.id}")
    page.get_by_text("For a paper").click()
    page.get_by_label("Width").select_option("column")
    page.get_by_placeholder("adam").fill("Ours")
    page.get_by_placeholder("adam").press("Enter")
    page.keyboard.press("Escape")
    figure.get_by_text("Axes").click()
    figure.get_by_label("Top").fill("1.25")
    figure.get_by_label("Top").press("Enter")
    link = figure.get_by_role("link", name="SVG")
    expect(link).to_have_attribute("href", re.compile("y_max=1.25.*fit=column&rename=adam%3DOurs"))


def test_a_job_is_edited_from_the_text_that_was_written(page):
    page.goto("/new")
    text = page.get_by_label("Job spec")
    text.fill(WRITTEN)
    text.press("Control+Enter")
    page.wait_for_url("**/jobs/*")
    page.get_by_text("More", exact=True).click()
    page.get_by_role("link", name="Edit as a new job").click()
    expect(text).to_have_value(WRITTEN)
    text.fill(WRITTEN.replace("adam", "adamw").replace("mlp", "logistic") + "tune: {budget: 3}\n")
    expect(page.locator("#plan")).to_contain_text("logistic on digits")
    expect(page.locator("#plan")).to_contain_text("adamw · 3 configurations")


def test_the_editor_indents_marks_a_fault_and_keeps_a_draft(page, token):
    page.goto("/new?study=baselines")
    text = page.get_by_label("Job spec")
    text.fill("# A long spec.\n" * 80 + "workload: {model: mlp, dataset: digits}\noptimizers:")
    for key in ("Enter", "Tab", "-", "Space", *"adam", "Enter", "-", "Space", *"mine"):
        page.keyboard.press(key)
    draft = text.input_value()
    assert draft.endswith("optimizers:\n  - adam\n  - mine")

    page.context.clear_cookies()
    page.goto("/new?study=baselines")
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    expect(text).to_have_value(draft)
    expect(page.locator("#plan .faults")).to_be_in_viewport()
    expect(page.locator("#plan")).to_contain_text("--plugin")
    page.get_by_role("button", name="Line 84").click()
    expect(page.locator("#gutter .fault")).to_have_text("84")
    expect(page.locator("#gutter .fault")).to_be_in_viewport()
    page.keyboard.press("Shift+Tab")
    assert text.input_value().endswith("  - adam\n- mine")
    page.keyboard.press("Escape")
    page.keyboard.press("Tab")
    expect(text).not_to_be_focused()
    page.get_by_role("button", name="Discard it").click()
    page.reload()
    expect(text).to_have_value(re.compile("name: baselines"))


def test_a_data_file_is_uploaded_in_the_editor(page):
    rows = "".join(f"{at},{at % 7 / 3},{'ab'[at % 2]}\n" for at in range(60))
    file = {"name": "my table.csv", "mimeType": "text/csv", "buffer": f"id,x,kind\n{rows}".encode()}
    page.goto("/new")
    page.get_by_text("Upload a data file").click()
    page.locator("#upload").get_by_label("File").set_input_files(file)
    page.get_by_label("Target").fill("kind")
    page.get_by_label("Ignore").fill("id")
    page.get_by_role("button", name="Upload").click()
    page.get_by_role("button", name="Use it in the spec").click()
    text = page.get_by_label("Job spec")
    text.fill(text.input_value().replace("batch_size: 64", "batch_size: 8"))
    expect(page.locator("#plan")).to_contain_text("mlp on my_table")


def test_a_folder_of_code_goes_with_the_job_and_with_a_copy_of_it(chromium, url, team, tmp_path):
    (tmp_path / "lab" / "venv").mkdir(parents=True)
    for name in "mine.py", ".env", "venv/pyvenv.cfg", "venv/python":
        (tmp_path / "lab" / name).write_bytes(CODE)
    team.slot("accepting", plugins=ACCEPTING)
    with watched(chromium, url, base_url=url) as page, inspecting(team.db):
        page.goto(f"/sign-in#{create_token(team.db, 'owner', may_send_code=True)}")
        page.wait_for_url("/jobs")
        page.goto("/new")
        page.get_by_label("Job spec").fill(WRITTEN.replace("sgd", "Mine"))
        page.get_by_text("Send your own code").click()
        page.get_by_label("Or a folder").set_input_files(tmp_path / "lab")
        expect(page.locator("#sent")).to_have_text("Sent mine.py. The spec can name Mine.")
        page.get_by_role("button", name="Submit").click()
        page.wait_for_url(re.compile(r"/jobs/\w+"))
        job = get_job(team.db, page.url.rpartition("/")[2][:16])
        page.goto(f"/new?job={job.id}")
        expect(page.locator("#plan")).to_contain_text("mlp on digits")
    slots.check_out(team.db, "accepting")
    assert job.bundle == Bundle.of({"mine.py": CODE}).id
