import subprocess
import sys
from pathlib import Path

from tests.postgres_server import shared_postgres


def test_django(monkeypatch):
    """Django's settings are the whole process's, so its cases have a process of their own."""
    monkeypatch.setenv("DATABASE_URL", shared_postgres().new_database())
    cases = Path(__file__).with_name("django_cases.py")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", cases]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
