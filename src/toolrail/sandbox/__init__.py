"""Runs model-written Python in pydantic-monty, with an executor's tools as its functions."""

from toolrail.sandbox._exec import code_mode, sandbox_exec, sandbox_exec_async
from toolrail.sandbox._limits import SandboxLimits
from toolrail.sandbox._result import SandboxResult

__all__ = ["SandboxLimits", "SandboxResult", "code_mode", "sandbox_exec", "sandbox_exec_async"]
