from typing import Any

from django.db import migrations, models

# The presets of 0.1.0, by protocol and address. Their protocol was never the user's choice.
PRESETS = {
    ("anthropic-messages", "https://api.anthropic.com"): "anthropic",
    ("openai-responses", "https://api.openai.com/v1"): "openai",
    ("google-generative-ai", "https://generativelanguage.googleapis.com/v1beta"): "google",
    ("openai-completions", "https://openrouter.ai/api/v1"): "openrouter",
    ("openai-completions", "https://api.deepseek.com"): "deepseek",
    ("openai-completions", "https://api.groq.com/openai/v1"): "groq",
    ("openai-completions", "https://api.x.ai/v1"): "xai",
}


def unset_defaults(apps: Any, _: Any) -> None:
    """0.1.0 stored false and zero for values that nobody had entered."""
    for table in ("ModelChannel", "SyncedChannel"):
        for channel in apps.get_model("runtime_manager", table).objects.all():
            channel.model_list = [
                {name: value for name, value in spec.items() if value}
                for spec in channel.model_list
            ]
            if provider := PRESETS.get((channel.api, channel.base_url)):
                channel.provider, channel.api = provider, ""
            channel.save()


def pin_default_model(apps: Any, _: Any) -> None:
    """In 0.1.0, the implicit default was the first model of the first channel by name."""
    channels = apps.get_model("runtime_manager", "SyncedChannel").objects.order_by("name")
    references = [f"{c.name}/{spec['id']}" for c in channels for spec in c.model_list]
    defaults = apps.get_model("runtime_manager", "DefaultModel").objects
    if references and getattr(defaults.first(), "reference", None) not in references:
        defaults.update_or_create(pk=1, defaults={"reference": references[0]})


class Migration(migrations.Migration):
    dependencies = [("runtime_manager", "0002_rules_and_secrets")]

    operations = [
        *(
            operation
            for table in ("modelchannel", "syncedchannel")
            for operation in (
                migrations.AddField(table, "provider", models.CharField(blank=True, max_length=60)),
                migrations.AddField(table, "all_models", models.BooleanField(default=False)),
                migrations.AddField(
                    table, "server_report", models.JSONField(default=None, null=True)
                ),
                migrations.AlterField(table, "api", models.CharField(blank=True, max_length=30)),
            )
        ),
        migrations.RunPython(unset_defaults),
        migrations.RunPython(pin_default_model),
    ]
