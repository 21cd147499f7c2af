from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def fill_creator_token_ids(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """A token that is newer than a session only reuses the name of the session's creator."""
    alias = schema_editor.connection.alias
    sessions = apps.get_model("workbench", "Session").objects.using(alias)
    for token in apps.get_model("accounts", "Token").objects.using(alias):
        created = sessions.filter(created_by=f"token {token.name}", created_at__gt=token.created_at)
        created.update(creator_token_id=token.pk)


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0002_tokens"),
        ("workbench", "0007_unpriced_tokens"),
    ]

    operations = [
        migrations.AddField(
            model_name="session",
            name="creator_token_id",
            field=models.BigIntegerField(null=True),
        ),
        migrations.RunPython(fill_creator_token_ids, migrations.RunPython.noop),
    ]
