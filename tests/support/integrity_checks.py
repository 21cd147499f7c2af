"""Integrity assertions for a data directory that `populate_panel` created."""

import subprocess
import uuid

import httpx

from tests.fixtures.generate import DRAFT, EDIT_PROMPT, SECRET
from tests.support.model import KEY, build_call, build_edit_call
from tests.support.tab import extract_visible_text


def open_tab_by_title(panel, title):
    [row] = panel.query("SELECT id FROM workbench_session WHERE title = ?", title)
    return panel.open_tab(str(uuid.UUID(row["id"])))


def assert_data_intact(panel, model, token):
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=f"{panel.url}/api/v1", headers=headers, timeout=60) as api:
        tour = open_tab_by_title(panel, EDIT_PROMPT)
        readme = panel.data_directory / "projects/tides/README.md"
        assert "It is named." in tour.text
        assert tour.id in panel.get("/history/", q="lighthouse").text
        assert readme.read_text().startswith("# Lighthouse")
        assert api.post(f"/sessions/{tour.id}/undo").json().get("files") == ["README.md"]
        assert readme.read_text().startswith("# Tides")

        # A stored rule allows this edit, so it needs no approval.
        tour.run(prompt := model.add_script(build_edit_call("README.md", "# Tides", "# Beacon")))
        assert readme.read_text().startswith("# Beacon")
        assert model.get_requests(prompt)[0]["headers"]["Authorization"] == f"Bearer {KEY}"
        assert "It is named." in str(model.get_requests(prompt)[0]["messages"])

        open_tab_by_title(panel, "Count").run(
            prompt := model.add_script(build_call("stock", args=["count"]))
        )
        assert subprocess.check_output("cksum", input=SECRET, text=True).strip() in "".join(
            model.get_tool_results(prompt)
        )

        assert [draft["text"] for draft in api.get("/inbox/drafts").json()["items"]] == [DRAFT]
        assert "Harbour Works" in extract_visible_text(panel.get("/inbox/cases/1/").text)
    assert panel.query("PRAGMA foreign_key_check") == []
    assert "Traceback" not in panel.log.read_text()
