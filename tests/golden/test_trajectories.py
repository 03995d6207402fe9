"""Numbers move only with a revision, so a stored run never passes for one that would differ."""

import pytest

from optbench.spec import revisions
from tests.golden import records
from tests.golden.cases import NEEDING_REAL_DATA

RECORDS = records.read()
MEND = "run `make golden`"


def test_every_part_has_a_trajectory():
    assert not records.present_specs().keys() - RECORDS.keys(), MEND


@pytest.mark.parametrize("name", RECORDS)
def test_the_numbers_are_those_of_the_declared_revisions(name, request):
    if name in NEEDING_REAL_DATA:
        request.getfixturevalue("real_data")
    old = RECORDS[name]
    new = records.record_of(name, old["spec"])
    assert records.declared(new) == records.declared(old), MEND
    assert not records.moved(old, new), f"raise a revision if that is meant, and {MEND}"


def test_moved_numbers_are_recorded_only_with_a_higher_revision(monkeypatch):
    name = "schedule/cosine"
    spec = RECORDS[name]["spec"]
    old = records.record_of(name, spec)
    old["numbers"]["weights"][0] *= 1 + 1e-8
    with pytest.raises(ValueError, match="weights moved, and no revision did"):
        records.renewed(old, name, spec)
    with pytest.raises(ValueError, match="weights moved"):
        records.renewed(old, name, spec | {"seed": 4})  # as when a default has changed too

    with monkeypatch.context() as patch:
        patch.setitem(revisions.REVISIONS, name, revisions.revision(name) + 1)
        new = records.renewed(old, name, spec)
    assert records.moved(old, new) == ["weights"]
    with pytest.raises(ValueError, match="may only go up"):
        records.renewed(new, name, spec)
