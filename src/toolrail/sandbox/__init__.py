"""Runs model-written Python in pydantic-monty, with an executor's tools as its functions."""

from toolrail.sandbox._exec import sandbox_exec, sandbox_exec_async
from toolrail.sandbox._limits import SandboxLimits
from toolrail.sandbox._result import SandboxResult

__all__ = ["SandboxLimits", "SandboxResult", "sandbox_exec", "sandbox_exec_async"]
