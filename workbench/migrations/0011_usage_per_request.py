from datetime import UTC, datetime, time
from typing import Any

from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.models.functions import TruncDate


def convert_days_to_intervals(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """A daily total is placed at noon, and is replaced when its session is indexed again."""
    rows: Any = apps.get_model("workbench", "Usage").objects
    for day in list(rows.values_list("day", flat=True).distinct()):
        rows.filter(day=day).update(interval_start=datetime.combine(day, time(12), UTC))
    indexes = apps.get_model("workbench", "HistoryIndex").objects
    # A fork may have no usage of its own, but marks that of its source as shared.
    indexes.exclude(tokens=0, cost=0, forked_at="").update(inode="")


def convert_intervals_to_days(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    rows: Any = apps.get_model("workbench", "Usage").objects
    rows.update(day=TruncDate("interval_start", tzinfo=UTC))


class Migration(migrations.Migration):
    dependencies = [("workbench", "0010_write_journal")]

    operations = [
        migrations.AddField(
            "usage", "fingerprint", models.CharField(max_length=32, null=True, unique=True)
        ),
        migrations.AddField("usage", "is_shared", models.BooleanField(default=False)),
        migrations.AddField("usage", "interval_start", models.DateTimeField(null=True)),
        migrations.AlterField("usage", "day", models.DateField(null=True)),
        migrations.RunPython(convert_days_to_intervals, convert_intervals_to_days),
        migrations.RemoveField("usage", "day"),
        migrations.AlterField("usage", "interval_start", models.DateTimeField(db_index=True)),
    ]
