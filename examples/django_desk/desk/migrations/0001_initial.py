from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            name="Refund",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, verbose_name="ID")),
                ("invoice", models.IntegerField()),
                ("cents", models.IntegerField()),
                ("asked_by", models.TextField()),
            ],
        ),
    )
