"""The API tokens page."""

import httpx
from playwright.sync_api import expect

from tests.support.api import create_session
from tests.support.browser import open_page


def test_token_is_created_confined_rotated_and_revoked(page, panel, project, tmp_path):
    with panel.open_api_client() as api:
        create_session(api, project)
        api.put("/profiles/crm", json={"name": "crm"}).raise_for_status()
    (other_project := tmp_path / "other").mkdir()
    open_page(page, panel, "/tokens/")
    page.get_by_label("Name of the program").fill("nightly")
    page.get_by_role("button", name="Create the token").click()
    expect(page.get_by_role("alert").filter(has_text="Choose a project")).to_be_visible()
    page.get_by_label(str(project)).check()
    page.get_by_label("Path of another folder").fill(str(other_project))
    page.get_by_label("crm").check()
    page.get_by_role("button", name="Create the token").click()
    row = page.get_by_role("listitem").filter(has_text="nightly")
    expect(row).to_contain_text(f"Projects: {other_project}, {project}")
    expect(row).to_contain_text("Profiles: crm")

    old_secret = page.locator("#token").inner_text()
    with httpx.Client(base_url=f"{panel.url}/api/v1", timeout=60) as client:
        client.headers["Authorization"] = f"Bearer {old_secret}"
        session = create_session(client, other_project)
        page.once("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Rotate nightly").click()
        expect(page.locator("#token")).not_to_have_text(old_secret)
        assert client.get(session).status_code == 401
        client.headers["Authorization"] = f"Bearer {page.locator('#token').inner_text()}"
        assert client.get(session).status_code == 200
        page.once("dialog", lambda dialog: dialog.dismiss())
        page.get_by_role("button", name="Revoke nightly").click()
        assert client.get(session).status_code == 200
        page.once("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Revoke nightly").click()
        expect(page.get_by_text("The token was revoked.")).to_be_visible()
        assert client.get(session).status_code == 401
