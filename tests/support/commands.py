"""Helpers that write files and run scripted tool calls."""

from tests.support.model import build_bash_call


def write_file(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def run_tool_calls(model, tab, *commands, decision=None):
    prompt = model.add_script(
        *(build_bash_call(command) if isinstance(command, str) else command for command in commands)
    )
    tab.run(prompt, decision)
    return model.get_tool_results(prompt)[-1]
