import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("workbench", "0013_rule_scopes"),
    ]

    operations = [
        migrations.AddField(
            model_name="project",
            name="dismissed_resources",
            field=models.JSONField(default=list),
        ),
        migrations.CreateModel(
            name="McpSecretGrant",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100)),
                ("entry_digest", models.CharField(max_length=64)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="secret_grants",
                        to="workbench.project",
                    ),
                ),
            ],
        ),
    ]
