from django.db import models


class Account(models.Model):
    name = models.CharField(max_length=80, db_index=True)
    balance = models.DecimalField(max_digits=10, decimal_places=2, default=100)
    profile = models.JSONField(default=dict)

    class Meta:
        db_table = "accounts"


class Purchase(models.Model):
    # This Django has no composite primary keys, so a purchase is placed by its own id,
    # and a constraint could not reach the account's node.
    account = models.ForeignKey(Account, models.CASCADE, db_constraint=False, related_name="purchases")
    item = models.TextField()

    class Meta:
        db_table = "purchases"
