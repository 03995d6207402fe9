"""What a user's problem, model and optimizer get from the loop."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils import parameters_to_vector

import optbench
from optbench.engine.optimizers.roles import roles_of
from optbench.engine.passes.chains import ChainPasses
from optbench.engine.resources import BrokenProblem
from optbench.engine.updates.autosgm import AutoSGMUpdate
from optbench.plugins import Registry
from optbench.spec.errors import SpecError
from tests.engine import own_code, styles
from tests.engine.stacks import float64, weights_of
from tests.engine.updates.bench import (
    DIGITS,
    FULL_BATCH,
    MINI_BATCH,
    Bench,
    assert_identical,
    assert_same_run,
    plain_loop,
)

SGD = {"name": "sgd", "lr": 0.1}
TIED = {"model": "tied", "dataset": "token_ids", "batch_size": 16, "steps": 60}


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    plugins = Registry.load([Path(own_code.__file__), Path(styles.__file__)])
    assert not plugins.describe().broken
    return Bench(tmp_path_factory.mktemp("own"), plugins)


def one(bench, workload, entry=SGD):
    return bench.train(bench.runs(workload, entry))[0]


def problem(name, steps=12, batch_size=8, **options):
    return {"problem": {"name": name, **options}, "steps": steps, "batch_size": batch_size}


def remarks_of(trained):
    return {remark["code"]: remark["message"] for remark in trained.last.remarks}


class TestProblems:
    def test_a_batch_arrives_as_it_was_collated_and_may_be_changed(self, bench):
        runs = bench.runs(problem("records", 3, "full"), SGD, {"name": "backtracking", "lr": 0.1})
        torch.manual_seed(0)
        model = nn.Linear(3, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            F.mse_loss(model(2 * own_code.X), own_code.Y).backward()
            optimizer.step()

        for run in runs:  # apart, since their families share no stack
            (trained,) = bench.train([run])
            torch.testing.assert_close(trained.weights, parameters_to_vector(model.parameters()))

    def test_the_held_out_loss_weighs_a_short_last_batch_by_its_size(self, bench):
        trained = one(bench, problem("records"))

        outputs = F.linear(2 * own_code.X[:10], trained.weights[None, :3], trained.weights[3:])
        expected = F.mse_loss(outputs, own_code.Y[:10]).item()
        assert trained.last.summary["val_loss"] == pytest.approx(expected, rel=1e-5)
        assert trained.last.summary["val_batches"] == 2

    @pytest.mark.parametrize(
        ("fault", "mend"), [("no mean", "the batch's mean"), ("no metric", "must return 'batches'")]
    )
    def test_a_broken_contract_fails_the_run_and_names_the_mend(self, bench, fault, mend):
        assert mend in one(bench, problem("records", fault=fault)).last.outcome.error

    @pytest.mark.parametrize(("fault", "cause"), [("raises", "mounted"), ("resized", "sizes")])
    def test_a_problem_that_cannot_be_made_with_its_options_says_why(self, bench, fault, cause):
        with pytest.raises(BrokenProblem) as caught:
            one(bench, problem("records", fault=fault))
        assert cause in str(caught.value.__cause__)

    @pytest.mark.parametrize(
        ("change", "mend"),
        [
            ({"model": nn.Linear(1, 1)}, "model=lambda"),
            ({"train": torch.utils.data.DataLoader([1])}, "not a DataLoader"),
            ({"metrics": {"f1": "max"}}, "higher"),
            ({"metrics": {"f1": "higher"}}, "need `evaluate`"),
        ],
    )
    def test_a_malformed_problem_is_refused_when_it_is_loaded(self, change, mend):
        fields = {"model": nn.Identity, "loss": F.mse_loss, "train": [1]} | change
        with pytest.raises(ValueError, match=mend):
            optbench.Problem(**fields).outline()

    def test_slow_files_are_read_ahead_in_the_seeds_order_also_after_a_checkpoint(self, bench):
        quick, slow = (
            bench.runs(problem("from_file", 20, seconds=s), SGD, seeds=2) for s in (0, 1e-3)
        )

        here, ahead, resumed = bench.train(quick), bench.train(slow), bench.train(slow, 8)

        for first, *others in zip(here, ahead, resumed, strict=True):
            for other in others:
                assert other.series["train_loss"] == first.series["train_loss"]
                assert other.series["log/is_from_elsewhere"][-1] == 1
        assert here[0].series["train_loss"] != here[1].series["train_loss"]

    @pytest.mark.parametrize(
        ("kind", "name"), [("sparse", "sgd"), ("complex", "adam"), ("lazy", "adam")]
    )
    def test_unusual_parameters_train_and_resume(self, bench, kind, name):
        runs = bench.runs(problem("unusual_parameters", 80, 20, kind=kind), SGD | {"name": name})
        (straight,), (resumed,) = bench.train(runs), bench.train(runs, 10)

        assert_identical(straight, resumed)
        assert straight.series["train_loss"][-1] < 0.7 * straight.series["train_loss"][0]


class TestModels:
    def test_plain_attributes_follow_the_seed_and_survive_a_checkpoint(self, bench):
        runs = bench.runs(MINI_BATCH | {"model": "features"}, SGD, seeds=2)

        for straight, resumed in zip(bench.train(runs), bench.train(runs, 5), strict=True):
            assert straight.last.outcome.state == "succeeded"
            assert_identical(straight, resumed)

    def test_token_ids_arrive_as_integers_and_the_weights_load_into_the_module(
        self, bench, tmp_path
    ):
        (run,) = bench.runs(TIED, {"name": "schedulefree_adamw", "lr": 0.05})
        stack = bench.stack([run.model_copy(update={"keep": ["weights"]})])
        *_, (last,) = stack.train(lambda: False)
        stack.save_weights(0, tmp_path / "weights")

        model = own_code.tied(own_code.token_ids())
        model.load_state_dict(load_file(tmp_path / "weights"))
        ids, labels = bench.examples(run)["test"]
        assert last.summary["test_accuracy"] > 0.9
        assert F.cross_entropy(model(ids), labels).item() == pytest.approx(
            last.summary["test_loss"]
        )

    def test_roles_tell_the_embedding_from_the_head(self):
        assert roles_of(own_code.tied(own_code.token_ids())) == {
            "0.weight": "embedding",
            "1.weight": "norm",
            "1.bias": "norm",
            "2.weight": "weight",
            "2.bias": "bias",
            "3.bias": "bias",
            "5.weight": "head",
            "5.bias": "bias",
        }

    @pytest.mark.parametrize("accelerated", [True, False])
    def test_label_smoothing_is_torchs_and_leaves_the_held_out_loss_plain(
        self, bench, accelerated, monkeypatch
    ):
        monkeypatch.setattr(bench.resources, "accelerates", accelerated)
        with float64():
            (run,) = bench.runs(FULL_BATCH | {"label_smoothing": 0.2}, SGD)
            (model, plain), (inputs, labels) = bench.plain(run), bench.examples(run)["train"]

            def loss(split=None):
                smoothed = F.cross_entropy(model(inputs), labels, label_smoothing=0.2)
                return plain(split) if split else smoothed

            series = plain_loop(model, loss, torch.optim.SGD(model.parameters(), 0.1))
            assert_same_run(bench.train([run])[0], model, series)


class TestOptimizers:
    def test_the_context_has_the_roles_and_the_runs_length(self, bench):
        series = one(bench, TIED | {"steps": 2}, {"name": "Asks"}).series

        facts = {"embedding": 1, "head": 1, "weight": 1, "bias": 3, "norm": 2}
        facts |= {"steps": 2, "batch_size": 16, "train_size": 144}
        assert {name: series[f"log/{name}"] for name in facts} == {
            name: [value] * 2 for name, value in facts.items()
        }

    def test_log_does_nothing_outside_a_run(self):
        assert optbench.log("not a name!", object()) is None

    def test_a_probe_is_one_forward_pass_on_the_steps_masks_and_keeps_out_of_the_way(self, bench):
        workload = MINI_BATCH | {"model": "features", "steps": 4}
        probing, other = (
            one(bench, workload, {"name": "Probes", "use": u}) for u in ("compares", "")
        )

        assert (probing.last.forward, probing.last.backward) == (4 * 4, 4)
        assert probing.series["log/later_noise"] == other.series["log/later_noise"]
        assert len({*probing.series["log/noise"], *probing.series["log/later_noise"]}) == 8
        assert one(bench, MINI_BATCH, {"name": "Probes"}).series["log/repeats"] == [1] * 12
        assert (remarks_of(probing), [*remarks_of(other)]) == ({}, ["probe_without_gradients"])

    def test_a_method_that_nothing_calls_is_remarked_on(self, bench):
        waiting, *others = (
            remarks_of(one(bench, MINI_BATCH, {"name": name}))
            for name in ("WaitsForItsHessian", "SearchesItself", "WatchesActivations")
        )
        assert "update_hessian()" in waiting["uncalled_method"]
        assert others == [{}, {}]

    def test_effective_lr_is_the_rate_that_a_nominal_lr_hides(self, bench):
        series = one(bench, MINI_BATCH, {"name": "HidesItsRate", "lr": 1}).series

        assert series["lr"] == [1] * 12
        assert series["effective_lr"] == pytest.approx(series["log/rate"][::9], rel=1e-4)

    def test_a_bare_muon_runs_with_adamw_beside_it_and_a_role_takes_its_own_values(self, bench):
        groups = {"bias": {"name": "adamw", "lr": [0.01, 0.02]}, "head": {"lr": 0.5}}
        with float64():
            runs = bench.runs(FULL_BATCH, {"name": "Orthogonal", "groups": groups})
            model, loss = bench.plain(runs[1])
            *hidden, head = [*model.parameters()][::2]
            adamw = torch.optim.AdamW([*model.parameters()][1::2], 0.02)
            muon = own_code.Orthogonal([{"params": hidden}, {"params": [head], "lr": 0.5}])

            assert_same_run(bench.train(runs, 4)[1], model, plain_loop(model, loss, adamw, muon))

    def test_one_optimizers_further_passes_do_not_reach_the_other_of_a_hybrid(self, bench):
        workload, beside = MINI_BATCH | {"steps": 1}, {"groups": {"bias": SGD}}
        hybrid = one(bench, workload, {"name": "sam", "lr": 0.1, "rho": 1, **beside})

        assert hybrid.last.backward == 2
        torch.testing.assert_close(hybrid.weights[-10:], one(bench, workload).weights[-10:])

    def test_a_value_that_a_role_could_not_have_is_refused(self, bench):
        entry = {"name": "Probes", "groups": {"head": {"radius": 1}}}
        assert "keeps no radius for each group" in one(bench, MINI_BATCH, entry).last.outcome.error
        with pytest.raises(SpecError, match="one rate for all"):
            bench.runs(MINI_BATCH, {"name": "backtracking", "groups": {"head": {"lr": 1}}})

    def test_muon_leaves_a_lone_layer_to_adamw_and_says_so(self, bench):
        workload, values = MINI_BATCH | {"model": "logistic"}, {"lr": 0.01, "weight_decay": 0.1}
        muon, adamw = (one(bench, workload, {"name": name} | values) for name in ("muon", "adamw"))

        torch.testing.assert_close(muon.weights, adamw.weights)
        assert remarks_of(muon)["idle_optimizer"].startswith("muon was given no parameters")

    def test_muon_orthogonalises_flattened_filters(self, bench):
        workload = {"model": "resnet18", "dataset": DIGITS, "batch_size": 32, "steps": 1}
        stack = bench.stack(bench.runs(workload, {"name": "muon", "weight_decay": 0}))
        filters = stack.training.runs[0].model.blocks[0].path[0].conv.weight
        start = filters.detach().clone()
        stack.training.stepper.update(stack.training.stepper.differentiate(0)["train_loss"])

        lengths = torch.linalg.svdvals((filters - start).flatten(1))
        assert lengths[0] < 2 * lengths[-1]


class TestAccelerators:
    def test_a_users_chain_gets_the_kernels_unless_its_optimizer_can_see_it(self, bench):
        def notes(name):
            stack = bench.stack(bench.runs(MINI_BATCH | {"model": "chain"}, {"name": name}))
            [*stack.train(lambda: False)]
            return stack.notes

        assert notes("adam") == {"passes": "kernels", "update": "stacked"}
        assert notes("WatchesActivations")["passes"] == "plain"
        assert "sees the model" in notes("WatchesActivations")["not_accelerated"]
        assert "from step 5" in notes("HooksThemLate")["not_accelerated"]

    @pytest.mark.parametrize("culprit", ["kernels", "stacked"])
    def test_a_wrong_one_is_dropped_and_changes_nothing(self, bench, monkeypatch, culprit):
        owner, name = (
            (ChainPasses, "loss_and_grad") if culprit == "kernels" else (AutoSGMUpdate, "step")
        )
        right = getattr(owner, name)

        def wrong(self, *arguments):
            result = right(self, *arguments)
            (self.grads if culprit == "kernels" else self._objective.weights)[-1, -10:] *= 0.5
            return result

        runs = bench.runs(MINI_BATCH, SGD | {"lr": [0.1, 0.2]})
        expected = [trained.weights for trained in bench.train(runs)]
        monkeypatch.setattr(owner, name, wrong)
        monkeypatch.setattr(bench.resources, "checked", set())
        [*(stack := bench.stack(runs)).train(lambda: False)]

        assert f"{culprit}: its" in stack.notes["not_accelerated"]
        torch.testing.assert_close([*weights_of(stack)], expected)
