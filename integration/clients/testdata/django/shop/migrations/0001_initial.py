from django.db import migrations, models


class Migration(migrations.Migration):
    operations = [
        migrations.CreateModel(
            "Account",
            [
                ("id", models.BigAutoField(primary_key=True)),
                ("name", models.CharField(max_length=40)),
                ("balance", models.DecimalField(max_digits=10, decimal_places=2, default=100)),
            ],
            options={"db_table": "accounts"},
        ),
        migrations.CreateModel(
            "Purchase",
            [
                ("id", models.BigAutoField(primary_key=True)),
                ("account", models.ForeignKey("Account", models.CASCADE, db_constraint=False, related_name="purchases")),
                ("item", models.TextField()),
            ],
            options={"db_table": "purchases"},
        ),
    ]
