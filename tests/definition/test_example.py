import runpy
from pathlib import Path


def test_wrap_existing(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "wrap_existing.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "desk_lend(title)" in printed and "wipe" not in printed
    assert "error: " in printed and "No free copy" in printed and "unknown name member" in printed
    assert printed.endswith('ok: ["Tide Tables"]\n')
