"""What the database may be behind, or lie on."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import psutil
import psycopg
import pytest
from sqlalchemy import text

from optbench.settings import Settings
from optbench.spec.errors import SpecError
from optbench.store.database import connect
from optbench.store.errors import LeaseLost
from optbench.store.schema import open_database
from optbench.store.tables import JobRow
from tests.servers import postgres_program, wait_for
from tests.store.team import STEPS, Team, spec


def opened(url, home):
    return closing(open_database(Settings(home=home, database_url=url)))


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_one_key_makes_one_job_whatever_the_servers_isolation_level(level, postgres, tmp_path):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as admin:
        name = admin.info.dbname
        admin.execute(f"ALTER DATABASE {name} SET default_transaction_isolation = '{level}'")
        waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND wait_event = %s"
        with opened(url, tmp_path) as db, ThreadPoolExecutor() as pool:
            team = Team(db)
            with db.change_queue():  # so that both have begun before either commits
                both = [pool.submit(team.submit, spec(), idempotency_key="k") for _ in range(2)]
                wait_for(lambda: admin.execute(waiting, [name, "advisory"]).fetchone() == (2,))
            assert both[0].result().id == both[1].result().id
            assert team.count(JobRow) == 1


def test_a_worker_that_outlives_a_restore_can_write_nothing(postgres, tmp_path):
    url = postgres.new_database()
    with opened(url, tmp_path) as db:
        slot = (team := Team(db)).slot()
        job = team.submit(spec())
        backup = subprocess.check_output([postgres_program("pg_dump"), url])
        stale = team.claim(slot)
    restore = [postgres_program("psql"), restored := postgres.new_database()]
    subprocess.run(restore, input=backup, check=True, capture_output=True)
    with opened(restored, tmp_path) as db:
        held = (team := Team(db)).claim(slot)
        with pytest.raises(LeaseLost):
            team.commit(stale, 30)
        team.commit(held)
        assert team.steps_in_series(team.runs(job)[0]) == list(range(1, STEPS + 1))


def test_a_team_works_through_pgbouncer_and_leaves_its_connections_clean(pgbouncer, tmp_path):
    url = pgbouncer.new_database()

    def work(number):
        with opened(url, tmp_path) as db:
            team = Team(db)
            slot = team.slot(f"slot-{number}")
            jobs = [team.submit(spec([number + 1], seeds=[seed])) for seed in range(7)]
            while any(team.job(job).is_live for job in jobs):
                team.drain(slot)
            with db.read() as session:
                timeout = session.scalar(text("SHOW idle_in_transaction_session_timeout"))
            return timeout, [team.steps_in_series(team.runs(job)[0]) for job in jobs]

    with ThreadPoolExecutor() as pool:
        for timeout, series in pool.map(work, range(4)):
            assert (timeout, series) == ("10s", [list(range(1, STEPS + 1))] * 7)
    with psycopg.connect(url, autocommit=True) as stranger:
        for _ in range(3):
            assert stranger.execute("SHOW jit", prepare=False).fetchone() == ("on",)


def test_statements_are_still_prepared_on_a_direct_connection(postgres, tmp_path):
    with opened(postgres.new_database(), tmp_path) as db:
        for _ in range(7):
            db.ping()
        with db.read() as session:
            assert "SELECT 1" in session.scalars(
                text("SELECT statement FROM pg_prepared_statements")
            )


@pytest.mark.parametrize(
    ("mounts", "is_refused"),
    [
        ([("share", "autofs"), ("share", "nfs4")], True),
        ([("share", "fuse.sshfs")], True),
        ([("share", "lustre"), ("share/me", "ext4")], False),
        ([("sha", "nfs")], False),
    ],
)
def test_an_embedded_home_on_a_network_file_system_is_refused(
    mounts, is_refused, tmp_path, monkeypatch
):
    table = [SimpleNamespace(mountpoint=str(tmp_path / at), fstype=kind) for at, kind in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: table)
    (tmp_path / "share/me").mkdir(parents=True)
    (home := tmp_path / "link").symlink_to("share/me")
    if is_refused:
        with pytest.raises(
            SpecError, match=rf"OPTBENCH_HOME.*\({re.escape(mounts[-1][1])}\).*local"
        ):
            connect(Settings(home=home))
        assert list(home.iterdir()) == []
    else:
        connect(Settings(home=home)).ping()
    connect(Settings(home=home, database_url="postgresql://127.0.0.1/never-opened"))


@pytest.mark.parametrize(
    "url",
    [
        "u:hunter2@127.0.0.1/db",
        "mysql://u:hunter2@127.0.0.1/db",
        "postgresql://u:hunter2@127.0.0.1:x/db",
    ],
)
def test_a_mistyped_url_names_its_setting_and_not_its_password(url, tmp_path):
    with pytest.raises(SpecError, match="OPTBENCH_DATABASE_URL") as refusal:
        connect(Settings(home=tmp_path, database_url=url))
    assert "hunter2" not in str(refusal.value)
