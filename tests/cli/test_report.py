import io

from rich.console import Console

from optbench.cli.report import print_comparison
from tests.analysis.jobs import DIGITS, DIVERGED, FAILED, QUARTIC, accuracy, compared, loss, points


def printed(comparison):
    console = Console(file=io.StringIO(), width=80)
    print_comparison(console, comparison)
    return console.file.getvalue()


def row_of(text, start):
    return next(" ".join(line.split()) for line in text.splitlines() if line.startswith(start))


def test_each_entry_shows_its_result_over_seeds_and_its_spread_over_the_grid():
    def outcome(run):
        return accuracy(run.varied["lr"] - (run.label == "sgd") / 5 + run.spec.seed / 100)

    text = printed(compared({"adam": {"lr": [0.5, 0.9]}, "sgd": {"lr": [0.5, 0.9]}}, outcome))
    assert row_of(text, "1 ") == "1 adam lr=0.9 92.00% ± 1.96 200 2 52.0 to 92.0%"
    assert row_of(text, "adam − sgd").endswith("<0.001 adam wins")
    assert row_of(text, "sgd lr") == "sgd lr 0.5→32.0% 0.9→72.0%"
    assert "adam beats sgd in test accuracy, by 20.00 points" in text


def test_a_tuned_job_shows_what_smaller_budgets_would_have_found():
    def outcome(run):
        return accuracy(run.varied["lr"])

    text = printed(compared({"adam": {"lr": [0.5, 0.9]}}, outcome, tune={"budget": 8}))
    assert row_of(text, "expected best").endswith("budget of 1 2")
    assert row_of(text, "adam  ") == "adam 70.0% 90.0%"


def test_markup_in_a_label_and_escape_codes_in_an_error_stay_text():
    failed = FAILED | {"error": "\x1b[2J[/oops]"}
    text = printed(
        compared(
            {"[red]a[/]": {}, ":smile:": {}, "c": {}},
            lambda run: failed if run.label == "c" else accuracy(0.9),
            workload=DIGITS | {"label": "[/bold]"},
        )
    )
    assert all(words in text for words in ("[red]a[/] − :smile:", "[/bold]", "[/oops]"))
    assert "\x1b" not in text


def test_long_labels_cost_no_number_its_digits():
    labels = {"x" * 200: {"lr": [0.1, 0.2]}, "y" * 200: {"lr": [0.1, 0.2]}}
    text = printed(compared(labels, lambda run: accuracy(0.9 - run.spec.seed / 100)))
    assert "88.00% ± 1.96" in text
    assert "…" not in text


def test_divergence_and_failure_are_shown_in_place_of_a_mean():
    outcomes = {"a": DIVERGED, "b": FAILED}
    text = printed(compared({"a": {}, "b": {}}, lambda run: outcomes[run.label]))
    assert "5 of 5 diverged" in row_of(text, "1 ")
    assert "no result" in row_of(text, "– ")


def test_targets_line_searches_and_profiles_have_their_tables():
    series = {"train_loss": lambda run: points([9, 0.5]), "lr": lambda run: points([0.125])}
    ended = loss(0.5, hessian_eigenvalues=[2.0, 4.0], seconds_per_pass=0.25)
    workload = QUARTIC | {"target": {"train_loss": 1}, "steps": [2, 3]}
    text = printed(compared(["backtracking"], lambda run: ended, series, workload=workload))
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "backtracking 1 of 1 1 2 0.5" in lines
    assert "backtracking budget 2 to 4 1 0.125" in lines
    assert "backtracking 1.000 1.000" in lines
