"""Instructions, skills and Pi packages for all projects, with the real Pi and npm."""

import json
import re

from tests.support.model import build_bash_call, build_call
from tests.support.resources import RESOURCE_FILES, TOOL_EXTENSION_TEMPLATE, write_files
from workbench.projects.packages import Package

SKILL = RESOURCE_FILES[".pi/skills/knots/SKILL.md"]


def test_imported_setup_and_trusted_package_reach_the_model_and_the_backup(
    start_panel, create_panel, model, project, tmp_path
):
    panel, source, canary = start_panel(), tmp_path / "package", tmp_path / "script-ran"
    write_files(
        panel.home / ".pi/agent", {"AGENTS.md": "CANARY-global", "skills/knots/SKILL.md": SKILL}
    )
    scripts = dict.fromkeys(["prepare", "prepack", "preinstall", "postinstall"], f"touch {canary}")
    write_files(
        source,
        {
            "package.json": json.dumps({"name": "tides", "version": "1.0.0", "scripts": scripts}),
            "extensions/tide.js": TOOL_EXTENSION_TEMPLATE % "tide",
            "skills/charts/SKILL.md": "---\nname: charts\ndescription: CANARY-package\n---\nNorth.",
        },
    )
    assert panel.post("/settings/import/").is_success
    response = panel.post("/settings/packages/", action="install", value=str(source))
    assert response.is_success, response.text
    assert not canary.exists()
    [root] = (resources := panel.data_directory / "resources").glob("packages/*")
    tab = panel.open_session(project, "auto")

    def collect_loaded_resources(prompt):
        return set(re.findall(r"CANARY-(\w+)", str(model.get_requests(prompt)[0]["messages"])))

    tab.run(
        prompt := model.add_script(build_call("read", path=f"{resources}/skills/knots/SKILL.md"))
    )
    assert collect_loaded_resources(prompt) == {"global", "skills"}
    assert "A bowline." in model.get_tool_results(prompt)[0]

    digest = re.search(r'name="digest" value="(\w+)"', panel.get("/settings/resources/").text)[1]
    assert panel.post("/settings/packages/", value=root.name, digest=digest).is_success
    skill_file = root / "node_modules/tides/skills/charts/SKILL.md"
    command = build_bash_call(f"cat {skill_file}; echo changed >> {skill_file}")
    tab.run(prompt := model.add_script(build_call("tide"), command), "allow")
    assert collect_loaded_resources(prompt) == {"global", "skills", "package"}
    tide, output = model.get_tool_results(prompt)
    assert "high water" in tide
    assert "North." in output
    assert "Read-only file system" in output

    panel.run_cli("backup", tmp_path / "backup", input="a long passphrase")
    restored = create_panel()
    restored.run_cli("restore", tmp_path / "backup", input="a long passphrase")
    restored_resources = restored.data_directory / "resources"
    assert (restored_resources / "AGENTS.md").read_text() == "CANARY-global"
    assert (restored_resources / "skills/knots/SKILL.md").read_text() == SKILL
    assert Package(restored_resources / "packages" / root.name).is_trusted

    skill_file.write_text("changed")
    tab.run(prompt := model.add_script(build_call("tide")))
    assert "not found" in model.get_tool_results(prompt)[0]
    assert "Pi packages changed" in tab.text
