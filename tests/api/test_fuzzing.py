"""Whatever is sent, the answer is no 500, and matches the OpenAPI document."""

import json

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from optbench.store.accounts.users import create_token
from tests.store.team import spec

VALID = [
    {
        "name": "n",
        "workload": {
            "model": {"name": "mlp", "hidden": [8]},
            "dataset": {"name": "digits", "train_size": 200, "validation": 0.2},
            "batch_size": 8,
            "epochs": 1,
            "target": {"val_loss": 1},
        },
        "optimizers": [
            {
                "name": "adam",
                "lr": {"log_uniform": [0.001, 1]},
                "betas": [0.9, 0.99],
                "no_decay": ["bias"],
            },
            {
                "name": "sgd",
                "lr": [1, 2],
                "schedule": {"name": "cosine", "warmup_fraction": {"uniform": [0, 0.5]}},
            },
        ],
        "tune": {"budget": 2},
        "seeds": [1],
        "time_limit": "1h",
    },
    {
        "workload": [
            {"function": {"name": "quadratic", "condition": 10}},
            {"function": {"expression": "x*x"}, "start": [1]},
        ],
        "optimizers": ["backtracking", {"name": "autosgm", "lr": {"values": [0.1]}, "label": "a"}],
        "baseline": "a",
    },
]
ODD = [
    None,
    True,
    0,
    -1,
    0.5,
    1e308,
    5e-324,
    2**62,
    "",
    "full",
    [],
    [[]],
    {},
    {"values": 1},
    {"uniform": [-1e308, 1e308]},
    {"name": "x"},
    {"": 1},
]


def places(node, path=()):
    yield path
    children = (
        node.items()
        if isinstance(node, dict)
        else enumerate(node)
        if isinstance(node, list)
        else ()
    )
    for key, child in children:
        yield from places(child, (*path, key))


def replaced(node, path, value):
    if not path:
        return value
    copy = node.copy()
    copy[path[0]] = replaced(node[path[0]], path[1:], value)
    return copy


@pytest.fixture(scope="module")
def real_ids(http, team):
    slot = team.slot()
    job = team.submit(spec([0.1, 0.2], seeds=2))
    team.drain(slot)
    workload = http.get("/v1/leaderboards").json()["items"][0]
    return {
        "job_id": job.id,
        "run_id": team.runs(job)[0].id,
        "name": "train_loss",
        "bundle_id": "0" * 32,
        "workload_id": workload["id"],
    }


def test_no_request_is_a_server_error(app, service, real_ids):
    options = {
        "headers": {"Authorization": f"Bearer {create_token(service.db, 'admin', is_admin=True)}"},
        "checks": [not_a_server_error, response_schema_conformance],
    }

    @settings(max_examples=20, suppress_health_check=list(HealthCheck))
    @given(data=st.data())
    def fuzz(operation, data):
        case = data.draw(operation.as_strategy())
        case.call_and_validate(**options)
        # Random ids find nothing, so ask again about things that exist.
        if case.path_parameters and case.method == "GET":
            case.path_parameters = {name: real_ids[name] for name in case.path_parameters}
            case.call_and_validate(**options)

    for operation in schemathesis.openapi.from_asgi("/openapi.json", app).get_all_operations():
        fuzz(operation.ok())


@pytest.mark.parametrize("valid", VALID, ids=["model", "function"])
def test_an_odd_value_anywhere_in_a_spec_is_accepted_or_refused(http, valid):
    assert http.post("/v1/plans", json=valid).status_code == 200
    for path in places(valid):
        for value in ODD:
            response = http.post("/v1/plans", content=json.dumps(replaced(valid, path, value)))
            assert response.status_code in (200, 422), (path, value)
