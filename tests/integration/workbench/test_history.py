"""The session list, exports, deletion, usage and index rebuilds."""

import json
import re
import subprocess
import sys

from tests.support.histories import build_conversation, build_history, import_history
from tests.support.model import build_call, build_slow_reply
from tests.support.tab import extract_visible_text
from tests.support.waiting import is_alive, wait_until


def get_session_groups(panel):
    sections = panel.get("/sessions/").text.split("<section")[1:]
    headed_sections = ((re.search("<h2.*</h2>", section)[0], section) for section in sections)
    return {
        extract_visible_text(name): re.findall(r'id="row-([^"]+)', section)
        for name, section in headed_sections
    }


def get_usage_text(panel):
    return extract_visible_text(panel.get("/usage/").text.partition("<main")[2])


def test_session_list_supports_groups_unread_pinning_and_archiving(isolated_panel, model, tmp_path):
    panel = isolated_panel  # The assertions require that no other session is unread.
    old_tab, _ = import_history(
        panel, build_history(build_conversation("old"), cwd=str(tmp_path / "north"))
    )
    other_tab, _ = import_history(
        panel, build_history(build_conversation("other"), cwd="/gone/south")
    )
    tab = panel.open_session(tmp_path / "north").run(model.add_script("Hello."))
    assert (get_session_groups(panel)["north"], get_session_groups(panel)["south"]) == (
        [tab.id, old_tab.id],
        [other_tab.id],
    )
    assert "Unread" in panel.get("/sessions/").text
    tab.socket.send('{"type": "seen"}')
    wait_until(lambda: "Unread" not in panel.get("/sessions/").text)
    old_tab.post("change", pinned="yes")
    assert next(iter(get_session_groups(panel).items())) == ("Pinned", [old_tab.id])
    assert "1 to 200" in tab.post("change", title=" ").text
    tab.post("change", title="Put  away", archived="yes")
    assert "north" not in get_session_groups(panel)
    assert "Put away" in panel.get("/history/").text
    tab.run("back again")
    assert get_session_groups(panel)["north"] == [tab.id]


def test_delete_during_a_run_terminates_pi_and_retains_usage(panel, model, project):
    existing_workers = panel.find_workers()
    tab = panel.open_session(project).run("one paid reply")
    [usage] = tab.query_rows("usage")
    [worker] = [process for process in panel.find_workers() if process not in existing_workers]
    tab.send(model.add_script(build_slow_reply(4000)))
    tab.wait_for_text("word001")
    assert tab.post("delete").is_success
    wait_until(lambda: not is_alive(worker))
    assert not tab.history.parent.exists()
    assert panel.get(tab.path).status_code == 404
    assert tab.id not in panel.get("/sessions/").text
    assert panel.query("SELECT 1 FROM workbench_usage WHERE id = ?", usage["id"])


def test_session_exports_as_markdown_html_and_jsonl(panel, model, project):
    (project / "f.md").write_text("```\nfenced\n```")
    prompt = model.add_script(
        build_call("read", path="f.md"), "**Bold** <script>x</script>", prompt="<i>hi"
    )
    tab = panel.open_session(project).run(prompt)
    markdown, page, lines = (
        panel.get(f"{tab.path}export.{extension}") for extension in ("md", "html", "jsonl")
    )
    assert markdown.headers["Content-Disposition"] == 'attachment; filename="ihi.md"'
    assert "````\n```\nfenced\n```\n````\n\n## Agent\n\n**Bold**" in markdown.text
    assert "<strong>Bold</strong>" in page.text
    assert not re.search("<script|<i>", page.text)
    assert lines.content == tab.history.read_bytes()
    imported_tab, message = import_history(panel, lines.content)
    assert (imported_tab.id, message) == (tab.id, "h.jsonl: already here")
    assert panel.get(f"{tab.path}export.pdf").status_code == 404


def test_usage_shared_with_a_fork_is_counted_once(start_panel, model, project):
    panel = start_panel()
    tab = panel.open_session(project).run("first")
    fork = panel.open_tab(tab.post("fork").text)
    assert fork.query_rows("usage") == []
    fork.run("second")
    replies = [
        json.loads(line).get("message", {}) for line in fork.history.read_bytes().splitlines()
    ]
    token_counts = [reply["usage"]["totalTokens"] for reply in replies if "usage" in reply]
    assert [
        row["tokens"] for session in (tab, fork) for row in session.query_rows("usage")
    ] == token_counts
    import_history(panel, build_history(build_conversation("a", "b", "c", "d")))
    usage_text = get_usage_text(panel)
    assert re.search(r"old/one 200 \$0\.50 mock/alpha", usage_text)
    assert f"/gone/project 200 $0.50 {project}" in usage_text

    # Migrate back to the schema that has no search index and no usage table.
    panel.close()
    migrate_command = [sys.executable, "-m", "django", "migrate", "workbench", "0002"]
    subprocess.run(
        migrate_command, env=panel.env | {"DJANGO_SETTINGS_MODULE": "panel.settings"}, check=True
    )
    panel.start()
    wait_until(lambda: get_usage_text(panel) == usage_text)
    assert f"{fork.path}?at=" in panel.get("/history/", q="second").text
