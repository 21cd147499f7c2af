"""A command tool can act outside the project, where no checkpoint reaches."""

import pytest

from tests.support.model import build_bash_call, build_call
from tests.support.profiles import load_profile, start_profile_session
from tests.support.resources import write_files

PROFILE = """
name = "{name}"
tools = ["bash"]
workspace = "files"

[commands.shop]
run = ["true"]
description = "The shop."
approve = ["refund"]
"""


@pytest.mark.parametrize("bash_call_count", [0, 1])
def test_writing_command_tool_is_reported_as_not_undoable(panel, model, tmp_path, bash_call_count):
    name = f"shop-{bash_call_count}"
    write_files(tmp_path, {"profile.toml": PROFILE.format(name=name), "files/a.txt": ""})
    assert "was loaded" in load_profile(panel, tmp_path)
    calls = [build_bash_call("touch note")] * bash_call_count + [
        build_call("shop", args=["refund"])
    ]
    tab = start_profile_session(panel, name)
    # A wait for an approval would end the scan that the bash call has started.
    tab.post("change", mode="auto")
    rules_path = f"/projects/{tab.session_row['project_id']}/rules/"
    panel.post(rules_path, rule="allow tool", pattern="shop refund")
    tab.run(model.add_script(*calls))
    (checkpoint,) = tab.query_rows("checkpoint")
    assert "What a command tool did outside the project cannot be undone" in checkpoint["gaps"]
