"""Forms for the small requests of the Runtime and Channels pages."""

from typing import Any

from django import forms

from runtime_manager.channels.forms import raise_first_error
from runtime_manager.runtime.versions import DEFAULT_VERSION


def parse_form(form: forms.Form) -> dict[str, Any]:
    """Return `form.cleaned_data`, or raise InvalidInputError for the first invalid field."""
    raise_first_error(form)
    return form.cleaned_data


class InstallForm(forms.Form):
    version = forms.CharField(required=False)

    def clean_version(self) -> str:
        """Only an omitted version selects the default. The action rejects an empty one."""
        return self.cleaned_data["version"] if "version" in self.data else DEFAULT_VERSION


class RollbackForm(forms.Form):
    version = forms.CharField(required=False)


class ModelSelectionForm(forms.Form):
    model = forms.CharField(required=False)


class PresetSelectionForm(forms.Form):
    preset = forms.CharField(required=False)

    def get_preset_id(self) -> str:
        """An invalid value selects no preset."""
        return self.cleaned_data["preset"] if self.is_valid() else ""


class SubmitActionForm(forms.Form):
    """The button that submitted the channel form."""

    action = forms.CharField(required=False)


class UrlPreviewForm(forms.Form):
    provider = forms.CharField(required=False)
    api = forms.CharField(required=False)
    base_url = forms.CharField(required=False)
