"""Prints no generated id, since a cluster's need not be consecutive."""

import os
from urllib.parse import urlparse

import django
from django.conf import settings
from django.core.management import call_command
from django.db import IntegrityError, connection, transaction
from django.db.models import Avg, Count, Exists, F, OuterRef, Sum

url = urlparse(os.environ["DATABASE_URL"])
settings.configure(
    SECRET_KEY="test",
    USE_TZ=True,
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
    INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth", "shop"],
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "HOST": url.hostname,
            "PORT": url.port,
            "USER": url.username,
            "PASSWORD": url.password,
            "NAME": url.path[1:],
        }
    },
)
django.setup()

from shop.models import Account, Purchase  # needs the settings

call_command("migrate")
call_command("migrate", "shop", "0001")
call_command("migrate")
print(sorted(connection.introspection.table_names()))
call_command("inspectdb", "accounts", "purchases")

single = Account.objects.create(name="single", profile={"tier": "paid"})
accounts = Account.objects.bulk_create(Account(name=f"account {i:02}") for i in range(30))
Purchase.objects.bulk_create(
    Purchase(account=account, item=f"item {n} of {account.name}") for account in accounts[:20] for n in range(2)
)
print(Account.objects.get(pk=accounts[7].pk).name, Account.objects.get(profile__tier="paid").name)
print(Account.objects.get_or_create(name="single")[1], Account.objects.update_or_create(name="other")[1])

single.balance = 7
single.save()
print(Account.objects.filter(name__endswith="5").update(balance=F("balance") + 5))
for i, account in enumerate(accounts[:6]):
    account.balance = i
Account.objects.bulk_update(accounts[:6], ["balance"])
print(accounts[8].delete(), Account.objects.filter(name__in=["account 09", "account 29"]).delete())

with transaction.atomic():
    payer = Account.objects.select_for_update().get(pk=accounts[10].pk)
    payer.balance -= 5
    payer.save()
    try:
        with transaction.atomic():
            Account.objects.update(balance=0)
            Account.objects.create(pk=payer.pk, name="taken")
    except IntegrityError:
        print("duplicate")
    Account.objects.filter(pk__in=[a.pk for a in accounts[11:16]]).update(balance=F("balance") + 1)

by_name = Account.objects.order_by("name")
print(Account.objects.aggregate(Count("id"), Sum("balance"), Avg("balance")))
print(list(by_name.annotate(n=Count("purchases")).values_list("name", "balance", "n")[5:25]))
print(by_name.filter(~Exists(Purchase.objects.filter(account=OuterRef("pk")))).count())
print([(p.item, p.account.name) for p in Purchase.objects.select_related("account").order_by("item")[:5]])
print([len(a.purchases.all()) for a in by_name.prefetch_related("purchases")])
print([a.name for a in by_name.iterator(chunk_size=7)])
