"""A line search's last rates on a test function, beside the bound that theory puts on them."""

from optbench.analysis.series import ReadSeries
from optbench.analysis.verdict.contenders import Contest
from optbench.analysis.verdict.statistics import finite
from optbench.results.comparison import LineSearchLimit
from optbench.results.jobs import JobRun
from optbench.results.progress import Points

LAST_RATES = 5
FLAT = 0.01


def line_search_limits(contest: Contest, read: ReadSeries) -> list[LineSearchLimit]:
    runs = [run for run in contest.results if _has_hessian(run)]
    if not runs:
        return []
    ids = [run.id for run in runs]
    rates, gradients = read(ids, "lr"), read(ids, "grad_norm")
    return [_limit(run, _last(rates.get(run.id)), _last(gradients.get(run.id))) for run in runs]


def _has_hessian(run: JobRun) -> bool:
    eigenvalues = run.summary.get("hessian_eigenvalues")
    return bool(eigenvalues and None not in eigenvalues and "alpha" in run.hyperparameters)


def _last(points: Points | None) -> list[float]:
    values = [] if points is None else points.value[-LAST_RATES:].tolist()
    return [value for value in values if finite(value) is not None]


def _limit(run: JobRun, rates: list[float], gradients: list[float]) -> LineSearchLimit:
    eigenvalues = run.summary["hessian_eigenvalues"]
    least, most = min(map(abs, eigenvalues)), max(map(abs, eigenvalues))
    # A run stops short of its limit, so no eigenvalue is exactly 0. Newton's step, ‖g‖ / λ long,
    # estimates the way left; a λ smaller than that can vanish on the way.
    degenerate = least < FLAT and least * least <= (gradients[-1] if gradients else 0)
    alpha = float(str(run.hyperparameters["alpha"]))
    return LineSearchLimit(
        label=run.label,
        config=run.config,
        stop_reason=run.stop_reason,
        point=run.summary.get("point"),
        hessian_eigenvalues=eigenvalues,
        degenerate=degenerate,
        rate_bound=None if degenerate else finite(most / least / least / (2 * alpha)),
        last_rates=rates,
    )
