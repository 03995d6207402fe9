import pytest

from optbench.spec.catalog.datasets import DATASETS, UploadOptions
from optbench.spec.errors import SpecError
from optbench.spec.fields import Named


def choose(name, **options):
    return DATASETS[name].choose(Named(name=name, **options))


def test_defaults_take_the_whole_set_and_hold_out_a_tenth():
    choice = choose("cifar10")
    assert (choice.fitted_size, choice.validation_size, choice.test_size) == (45_000, 5000, 10_000)
    assert choice.augment
    assert not choose("cifar10", augment=False).augment


def test_a_default_that_is_spelled_out_makes_the_same_choice():
    assert choose("tiny_shakespeare", context=64, augment=False) == choose("tiny_shakespeare")


def test_text_is_counted_in_windows_that_each_have_a_last_target():
    assert choose("tiny_shakespeare").train_size == 15_685
    assert choose("tiny_shakespeare", context=10).test_size == 11_153


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("digits", {"trainsize": 5}, "did you mean 'train_size'"),
        ("digits", {"source": "abc"}, "unknown field 'source'"),
        ("digits", {"content": "abc"}, "unknown field 'content'"),
        ("digits", {"train_size": 1438}, "^train_size: .*1,437"),
        ("digits", {"test_size": -1}, "^test_size: "),
        ("fineweb", {"test_size": 1}, "^test_size: "),
        ("fineweb", {"validation": 0.1}, "^validation: "),
        ("digits", {"validation_size": 5}, "^validation_size: "),
        ("tiny_shakespeare", {"vocabulary": 4096}, "^vocabulary: .*`file`"),
        ("digits", {"train_size": 3}, "^validation: .*none to validate"),
        ("digits", {"validation": 0.9999}, "^validation: .*none to train"),
        ("digits", {"context": 8}, "^context: "),
        ("diabetes", {"augment": True}, "^augment: "),
        ("tiny_shakespeare", {"train_size": 20_000}, "^train_size: .*windows of 64"),
        ("tiny_shakespeare", {"context": 111_540}, "^context: "),
    ],
)
def test_options_that_cannot_hold_are_refused_by_name(name, options, message):
    with pytest.raises(SpecError, match=message):
        choose(name, **options)


def test_a_file_name_tells_its_format():
    assert UploadOptions.format_of("My Table.v2.CSV") == "csv"
    with pytest.raises(SpecError, match=r"^format: "):
        UploadOptions.format_of("table.xlsx")
