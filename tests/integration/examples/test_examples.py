"""Each example, loaded with the command in its README and run on the real Pi."""

import json
import re
import secrets
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import distribution

import pytest
from openpyxl import load_workbook
from playwright.sync_api import expect

from tests.support.browser import open_page, send_message, wait_until_idle
from tests.support.model import build_bash_call, build_call
from tests.support.profiles import EXAMPLES, get_workspace, start_profile_session
from tests.support.runtime import REPOSITORY_ROOT, build_clean_environment


def build_crm_call(*arguments):
    return build_call("crm", args=list(arguments))


def load_example(panel, example):
    readme = (EXAMPLES / example / "README.md").read_text()
    assert "invented" in readme
    directory = re.search(r"^pilothouse profile load (\S+)$", readme, re.MULTILINE)[1]
    assert "Loaded" in panel.run_cli("profile", "load", REPOSITORY_ROOT / directory).stdout


@pytest.fixture(scope="module")
def crm_workspace(panel):
    load_example(panel, "crm")
    return get_workspace(panel, "crm")


@pytest.fixture
def get_status(crm_workspace):
    """Yield a function that reads a contact's status. Restore the CRM's records after the test."""

    def read_status(contact_id):
        text = (crm_workspace / f"contacts/{contact_id}.md").read_text()
        return re.search(r"status: (\w+)", text)[1]

    originals = {path: path.read_bytes() for path in crm_workspace.glob("*/*.md")}
    yield read_status
    for path in set(crm_workspace.glob("*/*.md")) - set(originals):
        path.unlink()
    for path, content in originals.items():
        path.write_bytes(content)


def run_program(panel, program, *arguments, stdin_text=""):
    """Use the token command of the example's README, from the repository's root."""
    readme = next(EXAMPLES.glob(f"*/{program.name}")).with_name("README.md").read_text()
    options = re.search(r"\$\(pilothouse token create \w+ (.+)\)", readme)[1].split()
    token = panel.run_cli("token", "create", secrets.token_hex(4), *options, cwd=REPOSITORY_ROOT)
    environment = build_clean_environment(
        PILOTHOUSE_URL=panel.url, PILOTHOUSE_TOKEN=token.stdout.strip()
    )
    command = [sys.executable, program, *arguments]
    result = subprocess.run(
        command, env=environment, input=stdin_text, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result


def test_crm_reads_without_approval_and_writes_only_after_approval(panel, model, get_status):
    tab = start_profile_session(panel, "crm")
    tab.run(
        prompt := model.add_script(
            build_crm_call("search"),
            build_crm_call("search", "VANS", "depots"),
            build_crm_call("show", "../README"),
        )
    )
    all_contacts, one_contact, unknown = model.get_tool_results(prompt)
    assert re.findall(r"\d+ \w+$", all_contacts, re.M) == ["85 hot", "63 warm", "54 warm", "0 cold"]
    assert one_contact.strip() == "mara-quill: Mara Quill, Brindlewick Freight, contacted, 85 hot"
    assert "There is no contact" in unknown

    tab.run(model.add_script(build_crm_call("update", "mara-quill", "won")), "deny")
    assert get_status("mara-quill") == "contacted"
    steps = (
        build_crm_call("log", "mara-quill", "call", "Ready."),
        build_crm_call("update", "mara-quill", "qualified"),
    )
    tab.run(prompt := model.add_script(*steps, build_crm_call("score", "mara-quill")), "allow")
    assert "recency: 15\ntotal: 100 hot" in model.get_tool_results(prompt)[2]
    assert get_status("mara-quill") == "qualified"
    assert tab.post("undo").is_success
    assert get_status("mara-quill") == "contacted"


def test_client_program_approves_crm_changes(panel, model, get_status):
    steps = (
        build_crm_call("update", "odell-varga", "lost"),
        build_crm_call("update", "odell-varga", "won"),
        "Noted.",
    )
    result = run_program(
        panel, EXAMPLES / "crm/qualify.py", model.add_script(*steps), stdin_text="y\nn\n"
    )
    assert "Run crm update odell-varga lost?" in result.stdout
    assert result.stdout.endswith("Noted.\n")
    assert get_status("odell-varga") == "lost"


def test_pipeline_command_selects_a_contact_and_a_status(page, panel, model, get_status):
    model.add_script(
        build_crm_call("update", "tomas-ferrow", "contacted"),
        "Tomás is contacted.",
        prompt="Set the status of tomas-ferrow to contacted.",
    )
    model.add_script("Call noted.", prompt="Log a call with tomas-ferrow: Send prices")
    open_page(page, panel, "/profiles/")
    card = page.locator("form", has=page.get_by_role("heading", name="crm"))
    card.get_by_role("button", name="Start a session").click()

    def run_pipeline_command(*choices):
        send_message(page, "/pipeline")
        for choice in choices:
            page.locator(".question").get_by_role("button", name=choice, exact=True).click()

    run_pipeline_command("Tomás Ferrow, Oxcombe Castings (new)", "Change the status", "contacted")
    page.get_by_role("button", name="Allow", exact=True).click()
    expect(page.get_by_text("Tomás is contacted.")).to_be_visible()
    assert get_status("tomas-ferrow") == "contacted"
    wait_until_idle(page)

    run_pipeline_command("Tomás Ferrow, Oxcombe Castings (contacted)", "Log a call")
    page.get_by_label("Answer").fill("Send prices")
    page.get_by_role("button", name="Send the answer").click()
    expect(page.get_by_text("Call noted.")).to_be_visible()
    wait_until_idle(page)

    request_count = len(model.requests)
    run_pipeline_command("Cancel")
    wait_until_idle(page)
    assert len(model.requests) == request_count


@pytest.mark.parametrize(("role", "allowed_count"), [("guest", 0), ("sales", 2), ("manager", 3)])
def test_policy_decides_by_role(panel, model, get_status, role, allowed_count):
    prompt = model.add_script(
        build_crm_call("log", "ines-halloway", "call", 'She said "sí" \\ 👍\nand left.'),
        build_crm_call("update", "ines-halloway", "qualified"),
        build_crm_call("update", "ines-halloway", "won"),
    )
    run_program(panel, EXAMPLES / "policy/ask_as.py", role, prompt)
    denied = [f"for the role {role}" in result for result in model.get_tool_results(prompt)]
    assert denied == [False] * allowed_count + [True] * (3 - allowed_count)
    assert (get_status("ines-halloway") == "won") == (role == "manager")


def test_invalid_policy_denies(panel, model, get_status, tmp_path):
    shutil.copy(EXAMPLES / "policy/ask_as.py", tmp_path)
    (tmp_path / "policy.rego").write_text("package approvals\nallow if {")
    prompt = model.add_script(build_crm_call("update", "mara-quill", "lost"))
    run_program(panel, tmp_path / "ask_as.py", "manager", prompt)
    assert "denied" in model.get_tool_results(prompt)[0]


def pack_wheel(name, directory):
    """Write the installed package `name` as a wheel, so that pip needs no network."""
    package = distribution(name)
    with zipfile.ZipFile(directory / f"{name}-{package.version}-py3-none-any.whl", "w") as wheel:
        for file in package.files:
            if file.suffix != ".pyc":
                wheel.write(file.locate(), file)


def test_spreadsheet_skill_reads_a_workbook_and_writes_a_new_one(panel, model):
    load_example(panel, "spreadsheet")
    directory, tab = (
        get_workspace(panel, "spreadsheet"),
        start_profile_session(panel, "spreadsheet"),
    )
    tab.run(prompt := model.add_script())
    system_message = json.dumps(model.get_requests(prompt)[0]["messages"][0])
    skill = re.search(r"<location>([^<]+)/SKILL.md", system_message)[1]
    tab.run(prompt := model.add_script(build_call("read", path=f"{skill}/SKILL.md")))
    assert "install.py" in model.get_tool_results(prompt)[0]
    for name in ("openpyxl", "et_xmlfile"):
        pack_wheel(name, directory)

    rows = [["Region", "Revenue"], ["North", 5100], ["All", "=SUM(B2:B2)"]]
    write_command = f"echo '{json.dumps({'Totals': rows})}' | python3 {skill}/write.py"
    prompt = model.add_script(
        build_bash_call(
            f"PIP_NO_INDEX=1 PIP_FIND_LINKS=. PIP_NO_COMPILE=0 python3 {skill}/install.py"
        ),
        build_bash_call(f"python3 {skill}/describe.py sales.xlsx"),
        build_bash_call(f"python3 {skill}/read.py sales.xlsx Sales C2:D3"),
        build_bash_call(f"{write_command} totals.xlsx"),
        build_bash_call(f"{write_command} sales.xlsx"),
    )
    tab.run(prompt, "allow")
    install_result, describe_result, read_result, _, overwrite_result = model.get_tool_results(
        prompt
    )
    assert "exited with code" not in install_result
    assert "Sales (A1:D7)" in describe_result
    assert "Invented sample data" in describe_result
    assert read_result.splitlines() == ["[120, 3600]", "[80, 2400]"]
    assert list(map(list, load_workbook(directory / "totals.xlsx")["Totals"].values)) == rows
    assert "exists already" in overwrite_result
    assert all(row["sandboxed"] for row in tab.query_rows("approval", "kind = 'command'"))
