"""Metrics, logs and shutdown of the panel as a service."""

import json

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.model import build_bash_call, build_call, build_slow_reply
from tests.support.waiting import is_alive, wait_until


def get_metrics(panel, token):
    return httpx.get(f"{panel.url}/metrics", headers={"Authorization": f"Bearer {token}"})


def test_metrics_require_a_token_with_read_scope(panel, model, project):
    (tab := panel.open_session(project, "ask")).send(model.add_script(build_bash_call("touch one")))
    tab.wait_for_approval()
    assert panel.get("/metrics").status_code == 401  # A session cookie is insufficient.
    assert get_metrics(panel, "pht_wrong").status_code == 401
    assert get_metrics(panel, panel.create_token("prompt")).status_code == 403
    token = panel.run_cli("token", "create", "prometheus", "--scope", "read").stdout.strip()
    text = get_metrics(panel, token).text
    tab.wait_until_idle("deny")
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["pilothouse_sessions", "needs-you"] == 1
    assert samples["pilothouse_approvals", "pending"] == 1
    assert samples["pilothouse_runs", "failed"] == 0
    assert samples["pilothouse_workers",] == samples["pilothouse_needs_you",] == 1
    assert samples["process_open_fds",] > 0
    assert str(project) not in text


def test_deleted_static_file_fails_immediately_and_logs_the_cause(panel):
    (image_file,) = (panel.data_directory / "static").glob("*/mark.png")
    image_file.unlink()
    with pytest.raises(httpx.RemoteProtocolError):
        panel.get(f"/static/{image_file.parent.name}/mark.png")
    assert "Remove the data directory's static/ and restart" in panel.log.read_text()


def test_sigterm_records_each_run_and_leaves_no_process(start_panel, model, project):
    panel = start_panel()
    tabs = [panel.open_session(project / mode, mode) for mode in ("read-only", "auto", "ask")]
    streaming_tab, command_tab, approval_tab = tabs
    streaming_tab.send(prompt := model.add_script(build_slow_reply(5000)))
    command_tab.send(
        model.add_script(build_bash_call("trap '' TERM; setsid sleep 976 & touch begun; wait"))
    )
    approval_tab.send(model.add_script(build_call("write", path="never", content="")))
    streaming_tab.wait_for_text("word020")
    streaming_tab.send(queued := model.add_script("Never"))
    wait_until((project / "auto/begun").exists)
    approval_tab.wait_for_approval()
    children = panel.find_descendants()

    panel.stop()
    assert panel.process.returncode == 0
    assert [child for child in children if is_alive(child)] == []
    assert [tab.status for tab in tabs] == ["interrupted"] * 3
    assert [row["state"] for row in approval_tab.query_rows("approval")] == ["cancelled"]
    assert [row["state"] for row in streaming_tab.query_rows("prompt")] == ["taken", "held"]
    assert [row["state"] for row in command_tab.query_rows("checkpoint")] == ["closed"]

    _address, _link, *log_lines = panel.log.read_text().splitlines()
    shutdown_record, *run_records = map(json.loads, log_lines)
    assert (shutdown_record["level"], shutdown_record["message"], shutdown_record["runs"]) == (
        "info",
        "Shutting down",
        3,
    )
    assert sorted((record["session"], record["state"]) for record in run_records) == sorted(
        (tab.id, "interrupted") for tab in tabs
    )

    panel.start()
    assert "word020" in streaming_tab.text
    assert (len(model.get_requests(prompt)), model.get_requests(queued)) == (1, [])
    assert not (project / "ask/never").exists()
