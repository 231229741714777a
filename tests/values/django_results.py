"""Django's rows and QuerySets as results. test_orm_results.py runs this, with the path of a database."""

import asyncio
import json
import logging
import sys

import django
from django.conf import settings
from django.db import connection, models
from django.http import JsonResponse
from django.test.utils import CaptureQueriesContext

from toolrail import Executor, Registry, ToolCall
from toolrail._results import MAX_ITEMS, Truncated, read_queries, render

settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[1]}},
    INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth"],
)
django.setup()
logging.getLogger("toolrail").setLevel(logging.ERROR)

from django.contrib.auth.base_user import AbstractBaseUser  # noqa: E402


class Customer(AbstractBaseUser):
    class Meta:
        app_label = "shop"


class Order(models.Model):
    customer = models.ForeignKey(Customer, models.CASCADE)
    total = models.DecimalField(max_digits=5, decimal_places=2)
    receipt = models.FileField()

    class Meta:
        app_label = "shop"


def seen(value):
    return json.loads(render(value)[0])


with connection.schema_editor() as editor:
    editor.create_model(Customer)
    editor.create_model(Order)
customer = Customer.objects.create(password="hunter2")
Order.objects.bulk_create(Order(customer=customer, total=5, receipt="a.pdf") for _ in range(MAX_ITEMS + 2))
FIRST = {"id": 1, "customer_id": 1, "total": "5.00", "receipt": "a.pdf"}

order, partial = Order.objects.select_related().first(), Order.objects.only("total").first()
assert order.receipt.name
with CaptureQueriesContext(connection) as queries:
    assert seen([order, partial, customer]) == [
        FIRST,
        {"id": 1, "total": "5.00"},
        {"id": 1, "last_login": None},
    ]
    assert "no JSON form" in seen([customer.order_set])[0]
    assert not queries
    assert seen({"orders": Order.objects.all()})["orders"][MAX_ITEMS:] == [
        "[Stopped after 10,000 items. There are more.]"
    ]
    assert [query["sql"].endswith("LIMIT 10001") for query in queries] == [True]
assert seen(Order.objects.values("id")[1:2]) == [{"id": 2}]
assert seen(Order.objects.raw("select * from shop_order limit 1")) == [FIRST]
assert type(read_queries(Order.objects.values_list("id"))) is Truncated
assert seen(JsonResponse({"a": 1})) == {"status": 200, "body": {"a": 1}}

# Django refuses a query on an event loop's thread.
registry = Registry()
registry.wrap(lambda: {"orders": Order.objects.filter(id=1)}, name="orders")
result = asyncio.run(Executor(registry).call(ToolCall("orders")))
assert json.loads(result.text) == {"orders": [FIRST]}, result.text
print("checked")
