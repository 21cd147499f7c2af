"""Forms of the sign-in and token pages."""

from django import forms
from django.contrib.auth.forms import AuthenticationForm
from django.utils.translation import gettext_lazy

from panel.accounts.actions import OWNER_USERNAME
from workbench.web.forms import (
    PresenceField,
    RawTextField,
    RequestForm,
    StrippedTextField,
    TextListField,
)


class SignInForm(AuthenticationForm):
    username = forms.CharField(initial=OWNER_USERNAME, disabled=True)
    error_messages = AuthenticationForm.error_messages | {
        "invalid_login": gettext_lazy("That is not the password.")
    }


class TokenForm(RequestForm):
    name = RawTextField()
    scope = TextListField()
    project = TextListField()
    other_project = StrippedTextField()
    profile = TextListField()
    all_projects = PresenceField()
