import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-P", "-m", "toolrail"]


class Shell:
    """Runs the real command in a folder that holds shop.py."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *arguments, input=b"", code=0, env=None):
        data = input.encode() if isinstance(input, str) else input
        environment = os.environ | (env or {})
        done = subprocess.run(
            [*COMMAND, *arguments], cwd=self.folder, input=data, capture_output=True, env=environment
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == code, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, **options).stdout)

    def mistake(self, *arguments, code=2, **options):
        done = self(*arguments, code=code, **options)
        assert done.stdout == "" and "Traceback" not in done.stderr
        return done.stderr

    def start(self, *arguments, **options):
        return subprocess.Popen([*COMMAND, *arguments], cwd=self.folder, **options)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text, encoding="utf-8")

    @property
    def ledger(self):
        file = self.folder / "ledger"
        return file.read_text().split() if file.exists() else []


@pytest.fixture
def toolrail(tmp_path):
    shutil.copy(Path(__file__).with_name("shop.py"), tmp_path)
    return Shell(tmp_path)
