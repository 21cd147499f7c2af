from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("workbench", "0015_question_dialogs")]

    operations = [
        migrations.AddField("session", "running_commands", models.JSONField(default=list)),
        migrations.AddField("session", "ended_commands", models.JSONField(default=list)),
    ]
