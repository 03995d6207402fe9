"""The trained weights of a run that kept them."""

from sqlalchemy import select

from optbench.store.artifacts import Artifacts, Download
from optbench.store.database import Database
from optbench.store.errors import NotFound
from optbench.store.reads.runs import get_run
from optbench.store.tables import RunRow


def read_weights(db: Database, artifacts: Artifacts, run_id: str) -> Download:
    run = get_run(db, run_id)
    with db.read() as session:
        key = session.scalar(select(RunRow.weights).where(RunRow.id == int(run.id)))
    if key is None and run.state != "succeeded":
        raise NotFound(f"run {run.id} is {run.state}; only a run that has succeeded has weights")
    if key is None:
        raise NotFound(
            f"run {run.id} kept no weights; the final runs of a job with `keep: [weights]` do"
        )
    if (download := artifacts.stream(key)) is None:
        raise NotFound(
            f"the artifact store has lost {key}; restore it, or train again with `cache: false`"
        )
    return download
