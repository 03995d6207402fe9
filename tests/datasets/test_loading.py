import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits

from optbench.datasets import DataUnavailable, Folders, RawData, load
from optbench.spec.catalog.datasets import DATASETS
from optbench.spec.errors import SpecError
from optbench.spec.fields import Named

NOWHERE = Folders(None, Path("unused"), Path("unused"))


def built_in(name, folders=NOWHERE, **options):
    return load(DATASETS[name].choose(Named(name=name, **options)), folders)


def own(raw, **options):
    return load(raw.describe("own").choose(Named(name="own", **options)), NOWHERE, raw)


def joined(data, field):
    return np.concatenate([getattr(s, field) for s in (data.train, data.validation, data.test)])


def assert_as_catalogued(name, data):
    info = DATASETS[name]
    assert (data.task, data.outputs) == (info.task, info.outputs)
    assert data.train.inputs.shape[1:] == info.shape
    assert len(data.train) + len(data.validation) == info.train_size
    assert len(data.test) == info.test_size


def test_digits_are_scikit_learns_each_once_with_its_label():
    data, expected = built_in("digits"), load_digits()
    assert_as_catalogued("digits", data)
    ours = np.c_[joined(data, "inputs").reshape(-1, 64), joined(data, "targets")]
    assert sorted(ours.tolist()) == sorted(np.c_[expected.data, expected.target].tolist())


def test_breast_cancer_can_be_had_whole_and_exactly_as_scikit_learn_has_it():
    assert_as_catalogued("breast_cancer", built_in("breast_cancer"))
    data = built_in("breast_cancer", validation=0, test_size=0, standardize=False)
    ours, theirs = np.c_[data.train.inputs, data.train.targets], load_breast_cancer()
    assert sorted(ours.tolist()) == sorted(np.c_[theirs.data, theirs.target].tolist())
    assert (data.mean, len(data.validation), len(data.test)) == (None, 0, 0)


def test_a_test_set_that_was_given_is_never_trained_on():
    raw = RawData.from_arrays(([0, 1, 2], [0, 1, 0]), ([7], [1]))
    assert sorted(own(raw, validation=0, test_size=0).train.inputs[:, 0]) == [0, 1, 2]


def test_regression_targets_are_standardised_by_the_fitted_examples():
    data = built_in("diabetes")
    assert_as_catalogued("diabetes", data)
    inputs, targets = load_diabetes(return_X_y=True, scaled=False)
    known = {row.tobytes(): y for row, y in zip(inputs.astype(np.float32), targets, strict=True)}
    fitted, test = (
        np.array([known[x.tobytes()] for x in s.inputs]) for s in (data.train, data.test)
    )
    assert data.test.targets.dtype == np.float32
    assert data.test.targets[:, 0] == pytest.approx((test - fitted.mean()) / fitted.std(), abs=1e-5)


def test_digits_load_without_the_slow_imports():
    script = (
        "import sys, pathlib, optbench.datasets as d, optbench.spec.catalog.datasets as s;"
        "here = pathlib.Path();"
        "d.load(s.DATASETS['digits'].choose(s.Named(name='x')), d.Folders(None, here, here));"
        "print(sorted({'torch', 'sklearn', 'pandas', 'pyarrow', 'httpx2'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_cifar10_has_its_published_statistics(real_data, folders):
    data = built_in("cifar10", replace(folders, data=real_data), validation=0)
    assert_as_catalogued("cifar10", data)
    assert data.mean / 255 == pytest.approx([0.49140, 0.48216, 0.44653], abs=1e-5)
    assert data.std / 255 == pytest.approx([0.24703, 0.24349, 0.26159], abs=1e-5)
    assert np.bincount(data.train.targets).tolist() == [5000] * 10
    first_pixel = (data.train.inputs[:, :, 0, 0] == [59, 62, 63]).all(axis=1)
    assert 6 in data.train.targets[first_pixel]


def test_debians_fashion_mnist_is_found_by_itself(folders):
    if not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("install Debian's dataset-fashion-mnist")
    data = built_in("fashion_mnist", folders, validation=0)
    assert_as_catalogued("fashion_mnist", data)
    assert [*data.mean / 255, *data.std / 255] == pytest.approx([0.2860, 0.3530], abs=1e-4)


def test_tiny_shakespeare_reads_back_as_its_text(real_data, folders):
    if not (path := real_data / "tinyshakespeare.txt").exists():
        pytest.skip("put tinyshakespeare.txt in OPTBENCH_DATA_DIR")
    data = built_in("tiny_shakespeare", replace(folders, data=real_data), context=1)
    text = path.read_text()
    alphabet = np.array(sorted(set(text)))
    assert data.outputs == DATASETS["tiny_shakespeare"].outputs == len(alphabet)
    assert "".join(alphabet[data.test.targets[:, 0]]) == text[1_003_855:]


@given(st.integers(2, 70), st.sampled_from([0, 0.3, 0.5]))
def test_no_example_is_in_two_splits_and_the_test_set_is_fixed(train_size, validation):
    raw = RawData.from_arrays((np.arange(100), np.arange(100) % 2))
    data = own(raw, train_size=train_size, validation=validation)
    seen = joined(data, "inputs")[:, 0]
    assert len(set(seen)) == len(seen) == train_size + 20
    assert (joined(data, "targets") == seen % 2).all()
    assert (data.test.inputs == own(raw).test.inputs).all()


def test_subsets_of_a_file_sorted_by_label_hold_every_class():
    pair = np.arange(3000), np.arange(3000) // 1000
    data = own(RawData.from_arrays(pair, pair), train_size=300, test_size=30)
    for split in data.train, data.validation, data.test:
        assert set(split.targets) == {0, 1, 2}


@given(st.integers(1, 20), st.sampled_from([200, 1000]))
def test_text_is_split_in_order_and_targets_are_the_next_characters(context, length):
    text = "".join(chr(0x100 + i) for i in range(length + 10))
    data = own(RawData.from_text(text), context=context)
    inputs, targets = joined(data, "inputs"), joined(data, "targets")
    assert (inputs.dtype, inputs.shape[1], data.mean) == (np.int64, context, None)
    assert (targets == inputs + 1).all()
    assert (np.diff(targets.ravel()) > 0).all()


def test_statistics_come_from_the_fitted_examples_and_survive_offsets_and_constants():
    noise = np.random.default_rng(0).normal(size=(50_000, 3))
    data = own(RawData.from_arrays((noise * [1, 1, 0] + [0, 1e7, 0.1], noise[:, 0])))
    fitted = data.train.inputs.astype(np.float64)
    assert data.mean == pytest.approx(fitted.mean(axis=0), rel=1e-6)
    assert data.std == pytest.approx([*fitted.std(axis=0)[:2], 1], rel=1e-6)


@pytest.mark.parametrize("dtype", [np.int32, np.uint64])
def test_token_ids_stay_whole_numbers_past_what_float32_holds(dtype):
    ids = (2**24 + np.arange(30).reshape(10, 3)).astype(dtype)
    data = own(RawData.from_arrays((ids, np.arange(10) % 2)))
    assert data.train.inputs.dtype == np.int64
    assert sorted(joined(data, "inputs").tolist()) == ids.tolist()
    assert data.mean == pytest.approx(data.train.inputs.mean(axis=0))


def test_channels_last_images_are_turned_and_the_callers_arrays_are_untouched():
    images = np.zeros((10, 6, 5, 3), np.uint8) + np.uint8([1, 2, 3])
    targets = np.arange(10.0) / 3
    data = own(RawData.from_arrays((images, targets)), validation=0)
    assert (data.train.inputs.shape, data.train.inputs.dtype) == ((8, 3, 6, 5), np.uint8)
    assert data.mean.tolist() == [1, 2, 3]
    assert (targets == np.arange(10.0) / 3).all()


@pytest.mark.parametrize(
    ("targets", "task", "outputs"),
    [
        (["b", "a", "c"] * 2, "classification", 3),
        ([1.0, 2.0, 3.0] * 2, "classification", 3),
        ([-1, 1] * 3, "classification", 2),
        (np.eye(3)[[0, 1, 2] * 2], "classification", 3),
        ([0.5, 1, 2] * 2, "regression", 1),
        (np.arange(12).reshape(6, 2), "regression", 2),
    ],
)
def test_evident_tasks_are_inferred(targets, task, outputs):
    raw = RawData.from_arrays((np.zeros((6, 2)), targets))
    assert (raw.task, raw.outputs) == (task, outputs)


def test_a_class_has_one_number_in_both_sets():
    raw = RawData.from_arrays(([0, 1, 2], ["a", "b", "c"]), ([2], ["c"]))
    assert raw.test.targets.tolist() == [2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([([1, 2, 3], [151, 75, 206])], "^task: "),
        ([([1, np.nan], [0, 1])], r"^train.inputs: hold nan at \[1, 0\]"),
        ([([1, 2], [0, 1e300])], "^train.targets: .*finite"),
        ([([1, 2], [0, 1, 0])], "^train.targets: must have a row"),
        ([([[1], [2, 3]], [0, 1])], "^train: must be two arrays"),
        ([(["a", "b"], [0, 1])], "^train.inputs: must be numbers"),
        ([([1, 2], [1, 1])], "^targets: classification needs 2"),
        ([([1], [0.5])], "too few"),
        ([([1, 2], [0, 1]), ([[1, 2]], [0])], "^test.inputs: "),
        ([([1, 2], [0, 1]), ([1], ["0"])], "^test.targets: "),
        ([([1, 2], ["a", "b"]), None, "regression"], "^task: "),
    ],
)
def test_bad_arrays_are_refused_by_name(arguments, message):
    with pytest.raises(SpecError, match=message):
        RawData.from_arrays(*arguments)


def test_a_missing_upload_is_unavailable(folders):
    choice = DATASETS["digits"].choose(Named(name="digits")).model_copy(update={"content": "abc"})
    with pytest.raises(DataUnavailable, match=r"abc\.npz"):
        load(choice, folders)
