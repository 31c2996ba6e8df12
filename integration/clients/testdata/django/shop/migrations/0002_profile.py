from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial")]
    operations = [
        migrations.AddField("Account", "profile", models.JSONField(default=dict)),
        migrations.AlterField("Account", "name", models.CharField(max_length=80, db_index=True)),
    ]
