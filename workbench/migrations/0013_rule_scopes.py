import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("workbench", "0012_project_removed"),
    ]

    operations = [
        migrations.AddField(
            model_name="approval",
            name="uncovered_parts",
            field=models.JSONField(default=list),
        ),
        migrations.AlterField(
            model_name="rule",
            name="kind",
            field=models.CharField(max_length=20),
        ),
        migrations.AlterField(
            model_name="rule",
            name="project",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="rules",
                to="workbench.project",
            ),
        ),
    ]
