"""Run the example, the tests, the checks or a benchmark in the project's own environment.

    python scripts/dev.py demo                  the support desk example; needs no API key
    python scripts/dev.py console               the web console over a support desk; needs no API key
    python scripts/dev.py test [PYTEST ARGS]
    python scripts/dev.py litellm               the tests through LiteLLM, which needs its own environment
    python scripts/dev.py lint                  ruff, mypy and import-linter
    python scripts/dev.py bench NAME [ARGS]     benchmarks/NAME.py

It needs only Python, and installs the rest into a `.venv-*` folder for the interpreter that runs it.
Set TOOLRAIL_LOWEST=1 to use the lowest versions that the package declares.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LOWEST = os.environ.get("TOOLRAIL_LOWEST") == "1"
VARIANT = "-litellm" if sys.argv[1:2] == ["litellm"] else "-lowest" if LOWEST else ""
ENVIRONMENT = ROOT / f".venv-{sys.version_info.major}.{sys.version_info.minor}{VARIANT}"
BIN = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")


def run(program: str, *arguments: str) -> None:
    path = os.pathsep.join([str(BIN), os.environ.get("PATH", "")])
    if status := subprocess.call([str(BIN / program), *arguments], cwd=ROOT, env=os.environ | {"PATH": path}):
        sys.exit(status)


def install(*groups: str, extra: str = "") -> None:
    """The package, with these dependency groups. The tests get every extra."""
    project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    stamp = ENVIRONMENT / "-".join(filter(None, ["installed", extra, *groups]))
    if stamp.exists() and stamp.read_text(encoding="utf-8") == project:
        return
    print(f"Installing into {ENVIRONMENT.name} ...", file=sys.stderr)
    if not any(BIN.glob("pip*")):
        venv.create(ENVIRONMENT, with_pip=True)
    run("python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "pip>=25.1")
    config = tomllib.loads(project)["project"]
    extras = {
        name: lines
        for name, lines in config["optional-dependencies"].items()
        if "test" in groups or name == extra
    }
    wanted = [f".[{','.join(extras)}]" if extras else ".", *(f"--group={group}" for group in groups)]
    if LOWEST:
        declared = [*config["dependencies"], *(line for lines in extras.values() for line in lines)]
        wanted += [line.replace(">=", "==") for line in declared]
    run("python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", *wanted)
    stamp.write_text(project, encoding="utf-8")


def main(command: str = "", *arguments: str) -> None:
    if command == "demo":
        install()
        run("python", "examples/support_desk.py")
    elif command == "console":
        install(extra="console")
        run("python", "examples/console_demo", *arguments)
    elif command == "test":
        install("test")
        run("pytest", "--numprocesses=auto", "--maxprocesses=4", *arguments)
    elif command == "litellm":
        install("litellm")
        run("pytest", "tests/providers/test_litellm.py", *arguments)
    elif command == "lint":
        install("test", "lint")
        run("ruff", "check")
        run("ruff", "format", "--check")
        run("mypy")
        run("lint-imports")
    elif command == "bench" and arguments:
        install("test", "bench")
        run("python", f"benchmarks/{arguments[0]}.py", *arguments[1:])
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036 (any Python may be asked to run this script)
        sys.exit("toolrail needs Python 3.11 or later.")
    import tomllib

    main(*sys.argv[1:])
