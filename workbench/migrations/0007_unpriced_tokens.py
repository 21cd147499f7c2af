from typing import Any

from django.db import migrations, models
from django.db.models import F, OuterRef, Subquery, Sum
from django.db.models.functions import Coalesce


def count_unpriced_tokens(apps: Any, _: Any) -> None:
    """0.1.0 recorded a cost of zero for a model without a price."""
    usage = apps.get_model("workbench", "Usage").objects
    usage.filter(cost=0).exclude(model="tour/scripted").update(unpriced_tokens=F("tokens"))
    totals = usage.filter(session=OuterRef("session")).values("session")
    total = Subquery(totals.annotate(total=Sum("unpriced_tokens")).values("total"))
    apps.get_model("workbench", "HistoryIndex").objects.update(unpriced_tokens=Coalesce(total, 0))


class Migration(migrations.Migration):
    dependencies = [("workbench", "0006_inbox")]

    operations = [
        migrations.AddField("historyindex", "unpriced_tokens", models.BigIntegerField(default=0)),
        migrations.AddField("historyindex", "is_model_free", models.BooleanField(default=False)),
        migrations.AddField("usage", "unpriced_tokens", models.BigIntegerField(default=0)),
        migrations.AddField("run", "unpriced_tokens_before", models.BigIntegerField(default=0)),
        migrations.AddField("session", "token_limit", models.BigIntegerField(null=True)),
        migrations.AlterField(
            "session",
            "thinking",
            models.CharField(
                choices=[
                    ("off", "Off"),
                    ("minimal", "Minimal"),
                    ("low", "Low"),
                    ("medium", "Medium"),
                    ("high", "High"),
                    ("xhigh", "Xhigh"),
                    ("max", "Max"),
                ],
                default="medium",
                max_length=20,
            ),
        ),
        migrations.AlterField(
            "dialog",
            "method",
            models.CharField(
                choices=[
                    ("select", "Select"),
                    ("confirm", "Confirm"),
                    ("input", "Input"),
                    ("editor", "Editor"),
                    ("limit", "Limit"),
                    ("token-limit", "Token Limit"),
                ],
                max_length=20,
            ),
        ),
        migrations.RunPython(count_unpriced_tokens, migrations.RunPython.noop),
    ]
