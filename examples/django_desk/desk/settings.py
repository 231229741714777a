"""Ordinary settings. toolrail needs no app, middleware or migration."""

import os
import secrets

from psycopg.conninfo import conninfo_to_dict

DATABASE_URL = os.environ["DATABASE_URL"]
_options = conninfo_to_dict(DATABASE_URL)

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _options.pop("dbname"),
        "OPTIONS": _options,
    }
}
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["desk"]
ROOT_URLCONF = "desk.views"
SECRET_KEY = secrets.token_hex()
