"""Project resources and the consent that enables them."""

import json
import re
import shutil
from urllib.parse import urlsplit

from tests.support.mcp import MCP_SERVER_PACKAGE, ensure_mcp_server_installed
from tests.support.model import build_call
from tests.support.resources import (
    RESOURCE_FILES,
    TOOL_EXTENSION_TEMPLATE,
    enable_resource,
    get_consent_digest,
    get_project_path,
    write_files,
)

PROBE_EXTENSION = """import { once } from "node:events";
import fs from "node:fs/promises";
import net from "node:net";
export default (pi) => pi.registerCommand("probe", { handler: async (port, { ui }) => {
  const socket = net.connect(Number(port), "127.0.0.1");
  const attempts = [fs.readFile(".env"), fs.writeFile("created", ""), once(socket, "connect")];
  ui.notify((await Promise.allSettled(attempts)).map(({ status }) => status).join(" "));
} });"""


def test_each_resource_kind_is_disabled_until_enabled(panel, model, project):
    write_files(project, RESOURCE_FILES)
    tab = panel.open_session(project)

    def collect_loaded_resources():
        tab.run("/greet Ann")
        request = model.requests[-1]
        text = str([request["messages"][0], request["messages"][-1], request["tools"]])
        return set(re.findall(r"CANARY-(\w+)", text)) | set(re.findall("The tide", text))

    assert collect_loaded_resources() == set()
    enable_resource(tab, "context")
    enable_resource(tab, "prompts")
    assert collect_loaded_resources() == {"context", "prompts"}
    enable_resource(tab, "context", "")
    enable_resource(tab, "skills")
    assert collect_loaded_resources() == {"skills", "prompts"}
    commands = [name for name, _ in panel.get(f"{tab.path}complete/", q="/").json()]
    assert commands == ["/compact", "/greet", "/skill:knots"]
    assert "/skill:knots now" in tab.run("/skill:knots now").text
    assert "A bowline." in str(model.requests[-1]["messages"][-1])


def test_extension_tool_needs_approval_and_changed_code_is_disabled(panel, model, project):
    write_files(project, RESOURCE_FILES)
    tab = panel.open_session(project, "auto")
    stale_digest = get_consent_digest(tab, "extensions")
    enable_resource(tab, "extensions")
    for decision, expected_text in (("deny", "denied"), ("allow", "high water")):
        tab.run(prompt := model.add_script(build_call("tide")), decision)
        assert expected_text in model.get_tool_results(prompt)[0]
    assert [row["state"] for row in tab.query_rows("approval")] == ["denied", "allowed"]

    write_files(project, {".pi/extensions/lib/more.js": ""})
    tab.run(prompt := model.add_script(build_call("tide")))
    assert "not found" in model.get_tool_results(prompt)[0]
    assert "until you trust them again" in tab.text
    assert "changed after this page" in enable_resource(tab, "extensions", stale_digest).text


def test_trusted_extension_can_read_but_not_write_or_connect(panel, model, project):
    write_files(project, {".pi/extensions/probe.js": PROBE_EXTENSION, ".env": "CANARY=1"})
    tab = panel.open_session(project, "auto")
    enable_resource(tab, "extensions")
    assert "fulfilled rejected rejected" in tab.run(f"/probe {urlsplit(model.url).port}").text
    assert not (project / "created").exists()


def test_extension_load_failure_names_the_file(panel, model, project):
    write_files(project, {".pi/extensions/mine.js": TOOL_EXTENSION_TEMPLATE % "bash"})
    tab = panel.open_session(project, "ask")
    enable_resource(tab, "extensions")
    tab.run(prompt := model.add_script(build_call("bash")))
    assert "mine.js" in tab.text
    assert model.get_requests(prompt) == []


def test_mcp_server_tool_needs_approval_and_changed_code_is_disabled(panel, model, project):
    shutil.copytree(ensure_mcp_server_installed(), project / "node_modules")
    script = f"node_modules/{MCP_SERVER_PACKAGE}/dist/index.js"
    servers = {
        "all": {"command": "node", "args": [script]},
        "remote": {"url": "http://remote.invalid", "type": "sse"},
    }
    write_files(project, {".mcp.json": json.dumps({"mcpServers": servers})})
    tab = panel.open_session(project, "auto")
    assert "remote is left out" in panel.get(get_project_path(tab)).text
    echo_call = build_call("mcp__all__echo", message="ahoy")
    enable_resource(tab, "mcp")
    for decision, expected_text in (("allow", "Echo: ahoy"), ("deny", "denied")):
        tab.run(prompt := model.add_script(echo_call), decision)
        assert expected_text in model.get_tool_results(prompt)[0]
    assert ["ahoy" in row["detail"] for row in tab.query_rows("approval")] == [True, True]

    write_files(project, {script: "// changed"})
    tab.run(prompt := model.add_script(echo_call))
    assert "not found" in model.get_tool_results(prompt)[0]
    assert "MCP servers changed" in tab.text


def test_project_page_reports_mcp_configuration_errors(panel, project):
    servers = {"mcpServers": {"fetched": {"command": "npx", "args": ["-y", "some-server"]}}}
    write_files(project, {".mcp.json": "{,", ".pi/mcp.json": "\ufeff" + json.dumps(servers)})
    page = panel.get(get_project_path(panel.open_session(project))).text
    assert ".mcp.json is not valid JSON" in page
    assert "fetched starts with npx, which cannot download" in page
