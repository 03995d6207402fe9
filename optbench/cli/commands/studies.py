"""`optbench studies`."""

from typing import Any

from optbench.cli.output import print_json, print_table
from optbench.cli.specs import find_study
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.documents import read_document
from optbench.spec.limits import Limits
from optbench.spec.plan import make_plan
from optbench.studies import Study, list_studies


def print_studies(name: str | None, as_json: bool) -> None:
    if name and as_json:
        print_json(read_document(find_study(name).text.encode()))
    elif name:
        print(find_study(name).text, end="")
    elif as_json:
        print_json([_with_cost(study) for study in list_studies()])
    else:
        rows = (
            [each["name"], f"{each['runs']:,}", f"{each['steps']:,}", each["summary"]]
            for each in map(_with_cost, list_studies())
        )
        print_table(["study", ">runs", ">steps", "what it shows"], rows)


def _with_cost(study: Study) -> dict[str, Any]:
    plan, _ = make_plan(read_document(study.text.encode()), Catalog(), Limits())
    return {"name": study.name, "summary": study.summary, "runs": plan.runs, "steps": plan.steps}
