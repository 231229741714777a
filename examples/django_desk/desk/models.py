from django.db import models


class Refund(models.Model):
    invoice = models.IntegerField()
    cents = models.IntegerField()
    asked_by = models.TextField()
