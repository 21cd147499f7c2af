"""The parts example, run as its README describes."""

from tests.support.inbox import (
    EXAMPLE,
    InboxTestClient,
    copy_example_without_mail,
    find_flagged_figures,
)
from tests.support.waiting import wait_until


def test_tour_creates_drafts_with_the_real_tools(create_panel, tmp_path):
    panel = create_panel().start().sign_in()
    assert "New mails: 8" in panel.run_cli("inbox", "load", EXAMPLE, "--tour").stdout
    inbox = InboxTestClient(panel)
    german, english, listed, hostile = (
        inbox.wait_for_draft({"id": mail_id}) for mail_id in (1, 2, 3, 4)
    )
    assert "20 Stück HP-200 (Zahnradpumpe 20 ccm) zu je 1.628,00 €" in german["text"]
    assert "Total: €18,165.12" in english["text"] and "could not find WN-900" in english["text"]
    assert "Gesamt: 1.595,61 €" in listed["text"]
    assert "€1,711.25" in hostile["text"] and "unrecognized arguments" in hostile["note"]
    assert hostile["recipient"] == "sam@harlow-marine.example"
    for mail_id in (1, 2, 3, 4):
        page = inbox.get_case_page({"id": mail_id})
        assert find_flagged_figures(page) == [] and page.count("Scripted tour, no model") == 2

    reply = inbox.api.post("inbox/messages", content=(EXAMPLE / "later/antwort.eml").read_bytes())
    second = inbox.wait_for_draft(reply.json())
    assert second["case_id"] == german["case_id"]
    assert "50 Stück HP-200" in second["text"] and "SK-200" not in second["text"]
    wait_until(lambda: inbox.get_mail_row({"id": 7})["state"] != "new")
    states = [inbox.get_mail_row({"id": mail_id})["state"] for mail_id in (5, 6, 7, 8)]
    assert states == ["unrouted", "unrouted", "aside", "aside"]

    assert "Customers: 3. New mails: 0" in panel.run_cli("inbox", "load", EXAMPLE).stdout
    assert panel.query("SELECT model FROM inbox_inbox") == [{"model": ""}]
    modified_example = copy_example_without_mail(tmp_path)
    (modified_example / "inbox.toml").write_text(
        '[[customers]]\nid = "1"\nname = "A"\nsender = "a.example"'
    )
    assert (
        "no setting sender" in panel.run_cli("inbox", "load", modified_example, check=False).stderr
    )
    assert "Traceback" not in panel.log.read_text()
