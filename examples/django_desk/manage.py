"""A refund desk on Django and Postgres.

export DATABASE_URL=postgresql://localhost/desk
python manage.py migrate
python manage.py runserver
curl localhost:8000/chats/1 -H "X-User: ann" --json '{"text": "Refund 500 cents of invoice 1"}'
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "desk.settings")
    execute_from_command_line()
