from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("workbench", "0011_usage_per_request")]

    operations = [migrations.AddField("project", "removed", models.BooleanField(default=False))]
