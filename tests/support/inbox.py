"""A panel with the parts example's tools and customers, and a model scripted by subject."""

import html
import re
import secrets
import shutil
from contextlib import closing, contextmanager
from email.message import EmailMessage
from uuid import UUID

from runtime_manager.broker.scripted_model import Conversation
from tests.support.model import Model
from tests.support.panel import Panel
from tests.support.runtime import REPOSITORY_ROOT
from tests.support.waiting import wait_until

EXAMPLE = REPOSITORY_ROOT / "examples/parts"
NORDWERK, HARLOW = "einkauf@nordwerk.example", "priya@harlow-marine.example"
TRIAGE_PROMPT_PREFIX = "Is this mail relevant?"
RELEVANT_VERDICT = '{"relevant": true, "reason": "It asks for a quote."}'


def wrap_draft(text):
    return f"<draft>{text}</draft>"


class KeywordScripts(dict):
    """Maps (is a triage prompt, keyword in the prompt) to the model's replies."""

    def get(self, prompt, _):
        triage = prompt.startswith(TRIAGE_PROMPT_PREFIX)
        matches = [
            replies
            for (for_triage, keyword), replies in self.items()
            if for_triage == triage and keyword in prompt
        ]
        return matches[-1] if matches else [RELEVANT_VERDICT if triage else wrap_draft("Hello.")]


class InboxTestClient:
    def __init__(self, panel, model=None):
        self.panel, self.model, self.api = panel, model, panel.open_api_client()

    def receive_mail(self, sender, *replies, text="Please quote.", verdict=None, **headers):
        """Ingest a mail. `replies` script the case's agent, and `verdict` scripts triage."""
        message, keyword = EmailMessage(), f"mail{secrets.token_hex(6)}"
        defaults = {"From": sender, "Subject": keyword, "Message-ID": f"<{keyword}@mail.example>"}
        overrides = {name.replace("_", "-"): value for name, value in headers.items()}
        for name, value in (defaults | overrides).items():
            message[name] = value
        message.set_content(text)
        if replies:
            self.model.scripts[False, keyword] = replies
        if verdict:
            self.model.scripts[True, keyword] = [verdict]
        response = self.api.post("inbox/messages", content=message.as_bytes())
        return self.get_mail_row(response.raise_for_status().json())

    def accept_mail(self, sender, *replies, **options):
        """Ingest a mail and accept it manually, which avoids starting Pi for triage."""
        return self.decide_mail(
            self.receive_mail(sender, *replies, Precedence="bulk", **options), "accept"
        )

    def decide_mail(self, mail, action, **form):
        self.post(f"/inbox/mail/{mail['id']}/decide/", action=action, **form)
        return self.get_mail_row(mail)

    def get_mail_row(self, mail):
        return self.panel.query("SELECT * FROM inbox_mail WHERE id = ?", mail["id"])[0]

    def wait_for_mail_state(self, mail, state):
        return wait_until(lambda: (row := self.get_mail_row(mail))["state"] == state and row)

    def wait_for_draft(self, mail, versions=1):
        """Wait until the mail's draft has at least `versions` versions, and return its row."""
        sql = """SELECT d.*, text, note FROM inbox_draft d JOIN inbox_version v ON v.id = current_id
            WHERE mail_id = ? AND ? <= (SELECT count(*) FROM inbox_version WHERE draft_id = d.id)"""
        return wait_until(lambda: self.panel.query(sql, mail["id"], versions))[-1]

    def get_customer_id(self, reference):
        sql = "SELECT id FROM inbox_customer WHERE reference = ?"
        return self.panel.query(sql, reference)[0]["id"]

    def get_session_id(self, mail):
        sql = "SELECT session_id FROM inbox_case WHERE id = ?"
        return UUID(self.panel.query(sql, self.get_mail_row(mail)["case_id"])[0]["session_id"])

    def get_model_requests(self, mail, triage=False):
        return [
            request
            for request in self.model.requests
            if mail["subject"] in (prompt := Conversation(request["messages"]).prompts[-1])
            and prompt.startswith(TRIAGE_PROMPT_PREFIX) == triage
        ]

    def post(self, path, **form):
        return html.unescape(self.panel.post(path, htmx=False, **form).raise_for_status().text)

    def get_page(self, path):
        return html.unescape(self.panel.get(path).raise_for_status().text)

    def get_case_page(self, mail):
        return self.get_page(f"/inbox/cases/{self.get_mail_row(mail)['case_id']}/")


def find_flagged_figures(page):
    return re.findall(r'<mark class="figure"[^>]*>([^<]*)<', page)


def copy_example_without_mail(directory):
    """Copy the example into `directory` without its mail, and return the copy's path."""
    return shutil.copytree(EXAMPLE, directory / "parts", ignore=shutil.ignore_patterns("mail"))


@contextmanager
def open_inbox_client(directory, profile=None):
    with closing(Model()) as model, closing(Panel(directory / "panel")) as panel:
        model.scripts = KeywordScripts()
        panel.start().sign_in().add_channel(model.url)
        panel.run_cli("inbox", "load", profile or copy_example_without_mail(directory))
        yield InboxTestClient(panel, model)
    assert "Traceback" not in panel.log.read_text()
