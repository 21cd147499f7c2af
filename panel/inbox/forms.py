"""Forms for the inbox's settings, customers and page actions."""

import re
from typing import Any

from django import forms
from django.utils.translation import gettext, gettext_lazy

from panel.inbox.mail.headers import clean_address
from panel.inbox.models import (
    IMAP_PASSWORD_SECRET,
    SMTP_PASSWORD_SECRET,
    Customer,
    Inbox,
    Security,
)
from panel.inbox.prompts import CUSTOMER_VALUE_NAME
from runtime_manager.channels.model_registry import list_model_choices
from runtime_manager.common.http_client import LOOPBACK_NAMES
from runtime_manager.secrets.store import get_secret
from workbench.models import Profile
from workbench.web.forms import RawTextField, RequestForm, WholeNumberField

MAX_FETCH_DAYS = 365
PASSWORD_SECRET_NAMES = {"imap": IMAP_PASSWORD_SECRET, "smtp": SMTP_PASSWORD_SECRET}
_SERVER_FIELD_LABELS = {
    "host": gettext_lazy("Host"),
    "port": gettext_lazy("Port"),
    "security": gettext_lazy("Security"),
    "user": gettext_lazy("User"),
}
# Public mail providers, whose domain does not identify a customer.
_PUBLIC_DOMAIN_PATTERN = re.compile(
    r"(gmail|googlemail|outlook|hotmail|live|yahoo|aol|icloud|me|gmx|web|t-online|proton|protonmail|qq|163)"
    r"\.(com|de|net|me|co\.uk|fr|at|ch)"
)


def _build_password_field() -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": "new-password"})
    return forms.CharField(
        label=gettext_lazy("Password"), required=False, strip=False, max_length=1000, widget=widget
    )


class InboxForm(forms.ModelForm):  # type: ignore[type-arg]
    profile = forms.ModelChoiceField(
        Profile.objects.all(),
        required=False,
        to_field_name="name",
        empty_label=gettext_lazy("None yet"),
    )
    model = forms.ChoiceField(required=False)
    imap_port = forms.IntegerField(label=gettext_lazy("Port"), min_value=1, max_value=65535)
    smtp_port = forms.IntegerField(label=gettext_lazy("Port"), min_value=1, max_value=65535)
    imap_password, smtp_password = _build_password_field(), _build_password_field()

    class Meta:
        model = Inbox
        fields = [
            *("profile", "model", "relevance", "address", "sender_name", "signature"),
            *("folder", "drafts_folder"),
            *(
                f"{protocol}_{name}"
                for protocol in PASSWORD_SECRET_NAMES
                for name in _SERVER_FIELD_LABELS
            ),
        ]
        labels = {
            "relevance": gettext_lazy("What is relevant"),
            "address": gettext_lazy("Your address"),
            "folder": gettext_lazy("Folder to watch"),
            **{
                f"{protocol}_{name}": label
                for protocol in PASSWORD_SECRET_NAMES
                for name, label in _SERVER_FIELD_LABELS.items()
            },
        }
        widgets = {name: forms.Textarea({"rows": 3}) for name in ("relevance", "signature")}

    def __init__(self, data: Any = None) -> None:
        inbox = Inbox.objects.first() or Inbox(pk=1)
        super().__init__(
            data, instance=inbox, initial={"profile": inbox.profile and inbox.profile.name}
        )
        model_references = dict.fromkeys(
            ["", *(choice.reference for choice in list_model_choices()), inbox.model]
        )
        choices = [(name, name or gettext("The profile's")) for name in model_references]
        self.fields["model"].choices = choices  # type: ignore[attr-defined]
        for protocol, secret_name in PASSWORD_SECRET_NAMES.items():
            placeholder = gettext("Saved") if get_secret(secret_name) else ""
            self.fields[f"{protocol}_password"].widget.attrs["placeholder"] = placeholder

    def clean_profile(self) -> Profile | None:
        profile: Profile | None = self.cleaned_data["profile"]
        if profile and set(profile.spec.values) - {CUSTOMER_VALUE_NAME}:
            raise forms.ValidationError(
                gettext("A case gives only the value {name}. Choose a profile that fits.").format(
                    name=CUSTOMER_VALUE_NAME
                )
            )
        return profile

    def clean_sender_name(self) -> str:
        return " ".join(self.cleaned_data["sender_name"].split())

    def clean(self) -> None:
        data = self.cleaned_data
        for protocol, secret_name in PASSWORD_SECRET_NAMES.items():
            host = data[f"{protocol}_host"] = data.get(f"{protocol}_host", "").lower()
            if not re.fullmatch(r"[\w.-]*|[0-9a-f:]+", host):
                self.add_error(
                    f"{protocol}_host",
                    gettext("Enter only the server's name, such as mail.example.com."),
                )
            elif (
                host
                and data.get(f"{protocol}_security") == Security.NONE
                and host not in LOOPBACK_NAMES
            ):
                self.add_error(
                    f"{protocol}_security",
                    gettext("The password and the mail would travel in the clear. Choose TLS."),
                )
            has_host_changed = (
                host and host != self.initial[f"{protocol}_host"] and data.get(f"{protocol}_user")
            )
            if (
                has_host_changed
                and get_secret(secret_name)
                and not data.get(f"{protocol}_password")
            ):
                self.add_error(
                    f"{protocol}_password",
                    gettext("The host has changed, so enter the password again."),
                )


class CustomerForm(forms.ModelForm):  # type: ignore[type-arg]
    senders = forms.CharField(required=False, max_length=50_000, widget=forms.Textarea({"rows": 3}))

    class Meta:
        model = Customer
        fields = ["name", "reference", "notes"]
        labels = {"reference": gettext_lazy("Customer id")}
        widgets = {"notes": forms.Textarea({"rows": 8})}

    def __init__(self, data: Any = None, instance: Customer | None = None) -> None:
        senders = [route.sender for route in instance.routes.all()] if instance else []
        super().__init__(data, instance=instance, initial={"senders": "\n".join(senders)})

    def clean_senders(self) -> list[str]:
        # Reduce "Name <address>", as copied from a mail client, to the address.
        text = re.sub(r'(?:"[^"\n]*"|[^<>\n,;@])*<([^<>]*)>', r" \1 ", self.cleaned_data["senders"])
        senders = []
        for entry in re.findall(r"[^\s,;]+", text):
            entry = entry.removeprefix("mailto:").removeprefix("*").removeprefix("@")
            sender = clean_address(entry) if "@" in entry else clean_address(f"x@{entry}")[2:]
            if "." not in sender.rpartition("@")[2].strip("."):
                raise forms.ValidationError(
                    gettext("“{entry}” is not an address or a domain. Correct it.").format(
                        entry=entry
                    )
                )
            if _PUBLIC_DOMAIN_PATTERN.fullmatch(sender):
                raise forms.ValidationError(
                    gettext("Anyone can write from {domain}. List whole addresses there.").format(
                        domain=sender
                    )
                )
            senders.append(sender)
        return list(dict.fromkeys(senders))


class MailDecisionForm(RequestForm):
    action = RawTextField()
    customer = WholeNumberField()
    remember = forms.BooleanField(required=False)


class RevisionForm(RequestForm):
    wish = RawTextField()

    @property
    def is_revision_request(self) -> bool:
        """The "Try again" and "Dismiss" buttons post to the same URL without the field."""
        return "wish" in self.data


class DraftActionForm(RequestForm):
    action = RawTextField()
    version = WholeNumberField()
    text = RawTextField()
    recipient = RawTextField()

    @property
    def is_version_selection(self) -> bool:
        return "version" in self.data


class DraftBaseVersionForm(RequestForm):
    """Validated apart from `DraftActionForm`, so that an error does not lose the edited text."""

    base = WholeNumberField()


class FetchPastMailForm(RequestForm):
    days = WholeNumberField()
