"""Sample project resources, and helpers that enable them."""

import re

TOOL_EXTENSION_TEMPLATE = """export default (pi) => pi.registerTool({
  name: "%s", label: "Tide", description: "The tide",
  parameters: { type: "object", properties: {} },
  execute: async () => ({ content: [{ type: "text", text: "high water" }] }),
});"""
RESOURCE_FILES = {
    "AGENTS.md": "CANARY-context",
    ".pi/skills/knots/SKILL.md": "---\nname: knots\ndescription: CANARY-skills\n---\nA bowline.",
    ".pi/prompts/greet.md": "CANARY-prompts for $1",
    ".pi/extensions/tide.js": TOOL_EXTENSION_TEMPLATE % "tide",
}


def write_files(project, files):
    for name, content in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(content)


def get_project_path(tab):
    return f"/projects/{tab.session_row['project_id']}/"


def enable_resource(tab, kind, consent=None):
    consent = get_consent_digest(tab, kind) if consent is None else consent
    return tab.panel.post(f"{get_project_path(tab)}resources/{kind}/", consent=consent)


def get_consent_digest(tab, kind):
    page = tab.panel.get(get_project_path(tab)).text
    return re.search(rf'id="resource-{kind}".*?name="consent" value="(\w+)"', page, re.S)[1]
