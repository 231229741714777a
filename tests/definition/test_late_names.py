import subprocess
import sys

from tests.definition.calling import define, output
from toolrail import ToolContext

TOOLS = """
from __future__ import annotations
from typing import TYPE_CHECKING
from toolrail import Registry

if TYPE_CHECKING:
    from orders import Order
    from database import Session

registry = Registry()

@registry.tool(inject={"session": lambda ctx: None})
def place(order: Order, session: Session): ...

CURRENCY = "EUR"
"""
ORDERS = """
import dataclasses
print("orders ran")
from tools import CURRENCY

@dataclasses.dataclass
class Order:
    cents: int
"""


def test_a_guarded_import_waits_until_its_cycle_is_closed(tmp_path):
    for name, text in {"tools": TOOLS, "orders": ORDERS, "database": "print('connected')"}.items():
        (tmp_path / f"{name}.py").write_text(text)
    program = (
        "import tools; print(tools.registry.get('place').json_schema()['properties']['order']['required'])"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["orders ran", "['cents']"], done.stderr


def test_a_context_class_that_is_found_late_is_supplied():
    names = {"__name__": "late"}
    exec("def whoami(ctx: 'Later'): return ctx.user", names)
    spec = define(names["whoami"])
    names["Later"] = type("Later", (ToolContext,), {})
    assert output(spec, {}, ToolContext(user="Ada")) == "Ada"
