"""Undo of files that a server or another program has open."""

import sqlite3
import sys
from contextlib import closing

import pytest

from runtime_manager.common.exceptions import ConflictError
from tests.support.file_trees import read_tree, write_tree
from tests.support.waiting import wait_until
from workbench.checkpoints.selection import ChangeSelector
from workbench.checkpoints.undo import begin_undo, finish_undo
from workbench.checkpoints.undo_validation import build_confirmed_plan


def build_insert_command(last_statement):
    code = 'c = sqlite3.connect("app.db"); c.execute("INSERT INTO t VALUES (1)"); c.commit()'
    return f"{sys.executable} -ISc 'import os, sqlite3; {code}; {last_statement}'"


def execute_sql(project, sql):
    with closing(sqlite3.connect(project / "app.db", autocommit=True)) as connection:
        return connection.execute(sql).fetchall()


def stop_servers(session):
    session.submit(session.shell.close()).result()


def confirm_undo(session, digest, overwrite_ids=()):
    plan = build_confirmed_plan(session.record, ChangeSelector(), digest)
    finish_undo(begin_undo(session.record, plan, overwrite_ids, None))


def test_preview_stays_valid_while_a_server_writes_its_log(session, project):
    session.run_turn("while echo line; do sleep 0.01; done > log & sleep 0.1")
    session.run_turn("touch a")
    size = (project / "log").stat().st_size
    wait_until(lambda: (project / "log").stat().st_size > size)
    plan = session.plan_undo()
    assert [step.conflict for step in plan.steps] == ["", ""]
    stop_servers(session)
    confirm_undo(session, plan.digest)
    assert read_tree(project) == {}


def test_user_edit_of_a_file_that_a_server_has_open_is_a_conflict(session, project):
    write_tree(project, {"data": "old"})
    session.run_turn("exec 3>> data; sleep 60 &")
    write_tree(project, {"data": "mine"})
    stop_servers(session)
    assert session.get_conflicts() == {"data": "Someone else may have changed it too."}


def test_conflict_that_changes_after_the_preview_matters_only_if_confirmed(session, project):
    session.run_turn("touch a log")
    write_tree(project, {"log": "1"})
    plan = session.plan_undo()
    write_tree(project, {"log": "12"})
    with pytest.raises(ConflictError, match="changed since the preview"):
        confirm_undo(session, plan.digest, [step.change.last for step in plan.steps])
    confirm_undo(session, plan.digest)
    assert list(read_tree(project)) == ["log"]


def test_database_with_rows_in_a_newer_log_is_a_conflict(session, project):
    execute_sql(project, "PRAGMA journal_mode = WAL")
    execute_sql(project, "CREATE TABLE t (a)")
    session.run_turn(build_insert_command("c.close()"))
    with closing(sqlite3.connect(project / "app.db", autocommit=True)) as connection:
        connection.execute("INSERT INTO t VALUES (2)")
        assert list(session.get_conflicts()) == ["app.db"]


def test_database_and_its_log_are_one_step(session, project):
    execute_sql(project, "PRAGMA journal_mode = WAL")
    execute_sql(project, "CREATE TABLE t (a)")
    session.run_turn(build_insert_command("c.close()"), build_insert_command("os._exit(0)"))
    [step] = session.plan_undo().steps
    assert (step.verb, step.names) == ("Restore", ["app.db", "app.db-shm", "app.db-wal"])
    session.apply_undo()
    assert execute_sql(project, "SELECT * FROM t") == []
