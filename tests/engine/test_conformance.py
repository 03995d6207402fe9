"""`python -m benchmarks.conformance` does this for every class of the library."""

import random

import pytest

from tests.engine.conformance import Conformance, library_names

SAMPLE = sorted({*random.Random(0).sample(library_names(), 8), "AdaHessian", "AdamP", "AliG"})
REFUSED = {
    "WantsMarkedGroups": "each group must say use_sign",
    "WantsAProcessGroup": "process group",
    "WantsABaseClass": "@optbench.optimizer",
}
RESTARTED = {
    "CountsInAGenerator": "cannot be saved",
    "CountsOutOfSight": "did not hold all of its state",
    "CountsOnItsClass": "keeps state in CountsOnItsClass",
}
RESUMED = """
    SearchesItself ClearsAfterItsClosure AsksAutograd TakesTheLoss KeepsItsLastGradient BetsCoins
    RefusesAClosure HasAScheduler WantsNames wrapped WaitsForItsHessian HidesItsRate
    DifferentiatesTwice WatchesActivations HooksItsParameters HooksThemLate KeysById
    CountsInAClosure
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def conformance(tmp_path_factory):
    return Conformance(tmp_path_factory.mktemp("conformance"), SAMPLE)


def test_every_style_is_tested(conformance):
    offered = {entry.name for entry in conformance.resources.plugins.describe().optimizers}
    assert offered == {*RESUMED, *RESTARTED, *REFUSED, *SAMPLE}


@pytest.mark.parametrize("name", [*RESUMED, *RESTARTED])
def test_a_published_style_equals_its_own_loop_alone_resumed_and_stacked(conformance, name):
    verdicts = conformance.verdicts(name)

    assert {verdict.kind for verdict in verdicts.values()} == {"equal"}, verdicts
    reason = conformance.notes.get("restarted")
    assert RESTARTED[name] in reason if name in RESTARTED else reason is None


@pytest.mark.parametrize("name", REFUSED)
def test_one_that_cannot_be_called_fails_with_its_own_error_and_a_mend(conformance, name):
    for verdict in conformance.verdicts(name).values():
        assert verdict.kind == "refused"
        assert REFUSED[name] in verdict.detail


@pytest.mark.parametrize("name", SAMPLE)
def test_a_librarys_class_never_differs_silently(conformance, name):
    verdicts = conformance.verdicts(name)

    assert all(verdict.is_sound for verdict in verdicts.values()), verdicts
    assert name != "AdaHessian" or verdicts["stacked"].kind == "equal"
    assert "restarted" not in conformance.notes
