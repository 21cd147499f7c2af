"""Channel forms. They parse input, and `actions` validates the resulting ChannelInput."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext, gettext_lazy

from runtime_manager.broker.providers import Api
from runtime_manager.channels.actions import ChannelInput
from runtime_manager.channels.amounts import PriceField, TokensField
from runtime_manager.channels.credentials import decrypt_credentials
from runtime_manager.channels.model_spec import (
    MAX_MODELS,
    MAX_TOKENS,
    ModelSpec,
    parse_model_spec,
    parse_model_specs,
)
from runtime_manager.channels.presets import COMPATIBILITY, list_presets
from runtime_manager.common.exceptions import InvalidInputError
from runtime_manager.models import API_LABELS, KeySource, ModelChannel

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

_VERBATIM_ATTRIBUTES = {"autocomplete": "off", "autocapitalize": "off", "spellcheck": "false"}


def _build_text_field(
    label: StrOrPromise, placeholder: str = "", **options: Any
) -> forms.CharField:
    widget = forms.TextInput(_VERBATIM_ATTRIBUTES | {"placeholder": placeholder})
    return forms.CharField(label=label, widget=widget, **options)


def _build_flag_field(label: StrOrPromise) -> forms.NullBooleanField:
    choices = [
        ("", gettext_lazy("Automatic")),
        (True, gettext_lazy("Yes")),
        (False, gettext_lazy("No")),
    ]
    return forms.NullBooleanField(label=label, widget=forms.Select(choices=choices))


class ModelValuesForm(forms.Form):
    """Parses limits and prices, for the page and for the command line."""

    name = _build_text_field(gettext_lazy("Name"), required=False, max_length=200)
    context = TokensField(
        label=gettext_lazy("Context (tokens)"), required=False, min_value=256, max_value=MAX_TOKENS
    )
    output = TokensField(
        label=gettext_lazy("Output (tokens)"), required=False, min_value=1, max_value=MAX_TOKENS
    )
    input_price = PriceField(label=gettext_lazy("Input price"), required=False, min_value=0)
    output_price = PriceField(label=gettext_lazy("Output price"), required=False, min_value=0)
    cache_read_price = PriceField(
        label=gettext_lazy("Cache read price"), required=False, min_value=0
    )
    cache_write_price = PriceField(
        label=gettext_lazy("Cache write price"), required=False, min_value=0
    )
    images = _build_flag_field(gettext_lazy("Takes images"))
    reasoning = _build_flag_field(gettext_lazy("Reasons"))


class ModelForm(ModelValuesForm):
    id = forms.CharField(widget=forms.HiddenInput)
    remove = forms.BooleanField(label=gettext_lazy("Remove"), required=False)


ModelFormSet = forms.formset_factory(ModelForm, extra=0, max_num=MAX_MODELS)


def _list_provider_choices() -> list[tuple[str, str]]:
    return [
        ("", gettext("Other, or a gateway")),
        *((preset.id, preset.name) for preset in list_presets()),
    ]


class ChannelForm(forms.Form):
    # Optional, because fetching the model list needs no name.
    name = _build_text_field(gettext_lazy("Name"), "work", required=False)
    provider = forms.ChoiceField(
        label=gettext_lazy("Provider"), required=False, choices=_list_provider_choices
    )
    api = forms.ChoiceField(
        label=gettext_lazy("Protocol"),
        required=False,
        choices=[
            ("", gettext_lazy("Automatic")),
            *((api.value, label) for api, label in API_LABELS.items()),
        ],
    )
    base_url = _build_text_field(
        gettext_lazy("Base URL"), "https://api.example.com/v1", required=False, max_length=2000
    )
    all_models = forms.BooleanField(
        label=gettext_lazy("Offer every model in Pi's catalogue"), required=False
    )
    key_source = forms.ChoiceField(
        label=gettext_lazy("Where the key is"), choices=KeySource.choices, initial=KeySource.STORED
    )
    key = forms.CharField(
        label=gettext_lazy("Key"),
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
    )
    key_reference = _build_text_field(
        gettext_lazy("Variable or file"), required=False, max_length=2000
    )
    model_ids = forms.CharField(
        label=gettext_lazy("Model ids"),
        required=False,
        widget=forms.Textarea(_VERBATIM_ATTRIBUTES | {"rows": 2}),
    )
    headers = forms.CharField(
        label=gettext_lazy("Custom headers"),
        required=False,
        max_length=20_000,
        widget=forms.Textarea(_VERBATIM_ATTRIBUTES | {"rows": 2}),
    )
    compat = forms.ChoiceField(
        label=gettext_lazy("Compatibility"),
        required=False,
        choices=[(name, label) for name, (label, _) in COMPATIBILITY.items()],
    )
    # The selected checkboxes of channels/fetched.html. Each value is a ModelSpec as JSON.
    fetched = forms.Field(required=False, widget=forms.MultipleHiddenInput)

    def __init__(
        self, data: QueryDict | None, channel: ModelChannel | None, initial: dict[str, Any]
    ) -> None:
        rows = []
        if channel:
            credentials = decrypt_credentials(channel)
            field_names = (
                "name",
                "provider",
                "api",
                "base_url",
                "key_source",
                "compat",
                "all_models",
            )
            initial = {name: getattr(channel, name) for name in field_names}
            initial["headers"] = "\n".join(
                f"{name}:" for name in (credentials.headers if credentials else ())
            )
            rows = [
                model.model_dump(exclude_defaults=True)
                for model in parse_model_specs(channel.model_list)
            ]
        super().__init__(data, initial=initial, label_suffix="")
        self.channel = channel
        self.fields["name"].disabled = channel is not None
        self.rows = ModelFormSet(data, initial=rows, form_kwargs={"label_suffix": ""})

    def build_input(self) -> ChannelInput:
        """Raise InvalidInputError for the first invalid field."""
        for form in (self, *self.rows):
            raise_first_error(form)
        values, source = self.cleaned_data, KeySource(self.cleaned_data["key_source"])
        key = values["key"] if source == KeySource.STORED else values["key_reference"]
        rows = [row.cleaned_data for row in self.rows if not row.cleaned_data["remove"]]
        channel_input = ChannelInput(
            name=values["name"] or values["provider"],
            api=Api(values["api"]) if values["api"] else None,
            base_url=values["base_url"],
            models=[
                *map(parse_model_spec, rows),
                *map(_parse_fetched_model, values["fetched"] or ()),
                *parse_model_ids(values["model_ids"]),
            ],
            key_source=source,
            key=key,
            headers=parse_headers(values["headers"].splitlines()),
            compat=values["compat"],
            provider=values["provider"],
            all_models=values["all_models"],
        )
        if (
            self.channel
            and self.channel.all_models
            and not (channel_input.all_models or channel_input.models)
        ):
            raise InvalidInputError(
                "no_models", "Add at least one model, or offer every model in Pi's catalogue."
            )
        return channel_input


def raise_first_error(form: forms.BaseForm) -> None:
    for name, errors in form.errors.items():
        raise InvalidInputError(
            "invalid_form_field", "{label}: {message}", label=form[name].label, message=errors[0]
        )


def parse_model_values(raw_values: Mapping[str, object]) -> dict[str, object]:
    """Parse the ModelValues fields in `raw_values`. An empty string yields None."""
    raise_first_error(form := ModelValuesForm(dict(raw_values)))
    return {name: form.cleaned_data[name] for name in raw_values}


def _parse_fetched_model(value: str) -> ModelSpec:
    try:
        return ModelSpec.model_validate_json(value)
    except ValueError:
        raise InvalidInputError(
            "invalid_fetched_model", "A fetched model could not be read. Fetch the list again."
        ) from None


def parse_headers(lines: list[str]) -> dict[str, str]:
    pairs = (line.partition(":") for line in lines if line.strip())
    # A line without a colon may be a pasted key, which must not appear in an error message.
    return {name.strip() if colon else "": value for name, colon, value in pairs}


def parse_model_ids(text: str) -> list[ModelSpec]:
    return [parse_model_spec({"id": name}) for name in re.findall(r"""[^\s,;"']+""", text)]
