"""HTTP MCP servers and the secrets of MCP entries, with the real Pi and the reference server."""

import json
import shutil

from tests.support.mcp import MCP_SERVER_PACKAGE, ensure_mcp_server_installed, run_http_mcp_server
from tests.support.model import build_call
from tests.support.resources import enable_resource, get_project_path, write_files
from tests.support.tab import extract_visible_text
from tests.support.waiting import wait_until
from workbench.projects.mcp_config import McpEntry

HTTP_TOKEN, STDIO_TOKEN = "CANARY-http-token", "!CANARY-$stdio-token"


def test_servers_get_granted_secrets_and_the_model_does_not(panel, model, project, tmp_path):
    shutil.copytree(ensure_mcp_server_installed(), project / "node_modules")
    with run_http_mcp_server(log_file := tmp_path / "server.log") as url:
        servers = {
            "web": {"url": url, "headers": {"Authorization": "Bearer ${WEB_TOKEN}"}},
            "local": {
                "command": "node",
                "args": [f"node_modules/{MCP_SERVER_PACKAGE}/dist/index.js"],
                "env": {"SERVER_SETTING": "${LOCAL_TOKEN}"},
            },
            "own": {"url": f"http://localhost:{panel.port}/mcp"},
        }
        write_files(project, {".mcp.json": json.dumps({"mcpServers": servers})})
        tab = panel.open_session(project, "auto")
        enable_resource(tab, "mcp")
        notice = extract_visible_text(panel.get(f"{tab.path}resources/").text)
        assert "web is off: it needs the secret WEB_TOKEN , which is not saved" in notice
        for server, name, value in (
            ("web", "WEB_TOKEN", HTTP_TOKEN),
            ("local", "LOCAL_TOKEN", STDIO_TOKEN),
        ):
            form = {"entry": McpEntry(server, servers[server]).digest, "name": name, "value": value}
            assert panel.post(f"{get_project_path(tab)}secrets/", **form).is_success

        calls = build_call("mcp__web__echo", message="ahoy"), build_call("mcp__local__get_env")
        tab.run(prompt := model.add_script(*calls), "allow")
        echo, environment = model.get_tool_results(prompt)
        assert "Echo: ahoy" in echo
        assert '"SERVER_SETTING": "[redacted]"' in environment
        assert len(tab.query_rows("approval")) == 2
        tab.wait_for_text("the panel's own address")
        worker_files = (panel.data_directory / "workers").rglob("*.json")
        worker_text = "".join(file.read_text() for file in worker_files)
        assert "mcp.pilothouse.invalid/web" in worker_text
        assert HTTP_TOKEN not in worker_text
        pages = panel.get(get_project_path(tab)).text + panel.get("/settings/resources/").text
        assert "CANARY" not in pages + tab.history.read_text()

        tab.post("close-worker")
        wait_until(lambda: "REQUEST DELETE" in log_file.read_text())
    assert {line for line in log_file.read_text().splitlines() if line.startswith("REQUEST")} == {
        f"REQUEST POST Bearer {HTTP_TOKEN} false",
        *(f"REQUEST {method} Bearer {HTTP_TOKEN} true" for method in ("POST", "GET", "DELETE")),
    }
