"""The runtime page."""

import json

from playwright.sync_api import expect

from tests.support.browser import open_page

INSTALL_TIMEOUT_MS = 300_000


def list_installed(panel):
    """Return the installed directories' names, excluding symlinks to the shared runtime."""
    return [
        path.name
        for path in (panel.data_directory / "runtime").glob("*/*")
        if not path.is_symlink()
    ]


def test_runtime_install_failed_activation_rollback_and_uninstall(
    page, create_panel, model, project, tmp_path
):
    # A Node wrapper that crashes on the installed Pi 1.11.0 while `marker` exists.
    marker, node = tmp_path / "crash", tmp_path / "node"
    panel = create_panel(node=node)
    state = panel.data_directory / "runtime/state.json"
    state.write_text(json.dumps(json.loads(state.read_text()) | {"previous": None}))
    node.write_text(
        f'#!/bin/sh\ncase "$*" in */versions/1.11.0*) [ -e {marker} ] && exit 9;; esac\n'
        f'[ "$1" = --version ] && exec echo v26.0.0\n'
        f'PATH=$(echo {panel.data_directory}/runtime/toolchains/*/bin):$PATH exec node "$@"\n'
    )
    node.chmod(0o755)
    marker.touch()
    panel.start().sign_in()
    newer, older = (page.locator(f"[id='version-{v}']") for v in ("1.12.0", "1.11.0"))

    open_page(page, panel, "/runtime/")
    older.get_by_role("button", name="Install").click()
    expect(page.get_by_role("progressbar")).to_be_visible()
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("was cancelled")).to_be_visible()

    older.get_by_role("button", name="Install").click()
    expect(page.get_by_role("alert")).to_contain_text(
        "1.12.0 is still active", timeout=INSTALL_TIMEOUT_MS
    )
    assert list_installed(panel) == []

    marker.unlink()
    older.get_by_role("button", name="Install").click()
    expect(older).to_contain_text("Active", timeout=INSTALL_TIMEOUT_MS)
    assert len(list_installed(panel)) == 1
    newer.get_by_role("button", name="Roll back to it").click()
    expect(newer).to_contain_text("Active")

    panel.add_channel(model.url)
    tab = panel.open_session(project).run(model.add_script("Kept", prompt="Before"))
    page.reload()
    expect(page.locator("main li", has_text="Before")).to_contain_text("idle for")

    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Uninstall").click(timeout=INSTALL_TIMEOUT_MS)
    expect(page.get_by_text("Pi is not installed")).to_be_visible()
    panel.stop()
    panel.start()
    page.reload()
    expect(page.get_by_text("Pi is not installed")).to_be_visible()
    assert list_installed(panel) == []
    assert "Kept" in tab.text
    assert "mock" in panel.get("/channels/").text
