"""Database models for channels, the default model and secrets."""

from django.db import models
from django.utils.translation import gettext_lazy

from runtime_manager.broker.providers import Api

API_LABELS = {
    Api.OPENAI_COMPLETIONS: "OpenAI Chat Completions",
    Api.OPENAI_RESPONSES: "OpenAI Responses",
    Api.ANTHROPIC: "Anthropic Messages",
    Api.GOOGLE: "Google Generative AI",
    Api.OLLAMA: "Ollama",
}


class KeySource(models.TextChoices):
    STORED = "stored", gettext_lazy("Stored here, encrypted")
    ENVIRONMENT = "environment", gettext_lazy("An environment variable")
    FILE = "file", gettext_lazy("A file")
    NONE = "none", gettext_lazy("No key")


class ChannelSettings(models.Model):
    name = models.SlugField(max_length=40, unique=True)
    # A preset's id. If it is blank, the provider is looked up by `base_url`.
    provider = models.CharField(max_length=60, blank=True)
    # If it is blank, each model uses the protocol of its catalogue entry.
    api = models.CharField(max_length=30, blank=True)
    base_url = models.CharField(max_length=2000)
    key_source = models.CharField(max_length=20, choices=KeySource, default=KeySource.NONE)
    key_reference = models.CharField(max_length=2000, blank=True)
    # Encrypted JSON: the stored key and the custom headers, which often contain keys too.
    sealed = models.TextField(blank=True)
    compat = models.CharField(max_length=40, blank=True)
    model_list = models.JSONField(default=list)
    # Whether the channel also offers the provider's other catalogue models.
    all_models = models.BooleanField(default=False)
    # A ServerReport. Null until server detection has run.
    server_report = models.JSONField(null=True, default=None)

    class Meta:
        abstract = True
        ordering = ["name"]


class ModelChannel(ChannelSettings):
    """A channel as the operator last saved it."""

    last_test = models.JSONField(null=True, default=None)


class SyncedChannel(ChannelSettings):
    """The copy that sessions use. A sync replaces its `base_url` and its key atomically."""


class DefaultModel(models.Model):
    """At most one row."""

    reference = models.CharField(max_length=400)


class Secret(models.Model):
    name = models.CharField(max_length=300, unique=True)
    sealed = models.TextField()
