"""The docs' examples run as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from optbench.spec.catalog.lookup import Catalog
from optbench.spec.documents import read_document
from optbench.spec.limits import Limits
from optbench.spec.plan import make_plan
from tests.servers import Deployment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def shell(script, deployment, **variables):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-euc", script],
        cwd=deployment.folder,
        env=deployment.environment | {"PATH": path, "no_proxy": "*"} | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readmes_curl_example_submits_a_job(tmp_path):
    (tmp_path / ".venv").symlink_to(sys.prefix)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    with Deployment(tmp_path) as deployment:
        script = blocks("README.md", "sh")[1].replace("8000", str(deployment.port))
        script = script.replace("serve &", f"serve --port {deployment.port} &")
        printed = shell(f"trap 'kill $!; wait' EXIT\n{script}", deployment, HOME=str(tmp_path))
    assert "Sign in at" in printed
    assert '"name":"demo"' in printed


def test_the_tutorial_can_be_followed(tmp_path):
    page = "docs/tutorial.md"
    _, *commands, serve = blocks(page, "sh")
    (tmp_path / "first.yaml").write_text(blocks(page, "yaml")[0])
    (tmp_path / "example.py").write_text(blocks(page, "python")[0])
    with Deployment(tmp_path) as deployment:
        assert "10 fresh seeds" in shell("\n".join(commands), deployment)
        assert (tmp_path / "curves.pdf").read_bytes().startswith(b"%PDF")
        assert "\\toprule" in (tmp_path / "table.tex").read_text()
        assert serve == "optbench serve\n"
        deployment.serve()
        assert "two_way_backtracking" in shell(
            "python example.py", deployment, OPTBENCH_URL=deployment.url
        )


def test_every_spec_in_the_docs_is_valid():
    # Those of plugins and of data files have tests of their own.
    pages = [page for page in PAGES if page.name not in ("plugins.md", "problems.md", "data.md")]
    specs = [read_document(block.encode()) for page in pages for block in blocks(page, "yaml")]
    whole = [spec for spec in specs if "workload" in spec and "optimizers" in spec]
    assert len(whole) >= 3
    for spec in whole:
        assert make_plan(spec, Catalog(), Limits())[1]


def test_the_reference_is_up_to_date():
    made = subprocess.check_output([sys.executable, ROOT / "docs/make_reference.py"], text=True)
    assert made == (ROOT / "docs/reference.md").read_text(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
