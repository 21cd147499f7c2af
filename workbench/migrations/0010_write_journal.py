from django.apps.registry import Apps
from django.db import migrations, models


def mark_concurrent_changes(apps: Apps, schema_editor: object) -> None:
    """A scan could not tell apart two sessions that changed one file at the same time."""
    checkpoints = apps.get_model("workbench", "Checkpoint").objects
    changes = apps.get_model("workbench", "Change").objects
    for checkpoint in checkpoints.filter(run__isnull=False, closed_at__isnull=False):
        concurrent_checkpoints = (
            checkpoints.filter(project=checkpoint.project_id, created_at__lt=checkpoint.closed_at)
            .exclude(session=checkpoint.session_id)
            .exclude(closed_at__lt=checkpoint.created_at)
        )
        paths = changes.filter(checkpoint__in=concurrent_checkpoints).values("path")
        changes.filter(checkpoint=checkpoint, path__in=paths).update(mixed=True)


class Migration(migrations.Migration):
    dependencies = [
        ("workbench", "0009_session_key_namespace"),
    ]

    operations = [
        migrations.AddField(
            model_name="change",
            name="renamed_from",
            field=models.BinaryField(default=b""),
        ),
        migrations.AddField(
            model_name="checkpoint",
            name="caches",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="checkpoint",
            name="commits",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="checkpoint",
            name="undo_states",
            field=models.JSONField(default=dict),
        ),
        migrations.RunPython(mark_concurrent_changes, migrations.RunPython.noop),
    ]
