from django.db import migrations, models

METHODS = [
    ("select", "Select"),
    ("confirm", "Confirm"),
    ("input", "Input"),
    ("editor", "Editor"),
    ("question", "Question"),
    ("limit", "Limit"),
    ("token-limit", "Token Limit"),
]


class Migration(migrations.Migration):
    dependencies = [("workbench", "0014_resource_decisions")]

    operations = [
        migrations.AlterField("dialog", "method", models.CharField(choices=METHODS, max_length=20))
    ]
