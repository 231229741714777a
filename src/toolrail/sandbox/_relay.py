"""Monty cannot run in a fork, so there each step is sent to a worker process, with the latest snapshot."""

from toolrail._runtime.processes import Worker, WorkerLost, workers
from toolrail.sandbox._limits import SandboxLimits
from toolrail.sandbox._monty import MontyInterpreter
from toolrail.sandbox._steps import Answer, Failed, Finished, Printed, Script, Step


class RelayedInterpreter:
    def __init__(self, limits: SandboxLimits, printed: Printed) -> None:
        self._limits = limits
        self._printed = printed
        self._snapshot = b""
        self._worker: Worker | None = None
        self._aborted = False

    def start(self, script: Script) -> Step:
        return self._relay(script, None)

    def restore(self, snapshot: bytes) -> Step:
        return self._relay(snapshot, None)

    def resume(self, answer: Answer) -> Step:
        return self._relay(self._snapshot, answer)

    def suspend(self) -> bytes:
        return self._snapshot

    def abort(self) -> None:
        self._aborted = True
        if self._worker is not None:
            self._worker.kill()

    def _relay(self, origin: Script | bytes, answer: Answer | None) -> Step:
        worker = self._worker = workers.lease()
        if self._aborted:
            worker.release()
            raise InterruptedError
        request = (self._limits, Printed(self._printed.room), origin, answer)
        try:
            taken: tuple[Step, bytes, Printed] = worker.run(_take_step, request, {})
        except WorkerLost:
            return Failed("The program was stopped, because its interpreter failed.")
        step, self._snapshot, printed = taken
        self._printed.write("stdout", "".join(printed.parts))
        self._printed.missing += printed.missing
        return step


def _take_step(
    limits: SandboxLimits, printed: Printed, origin: Script | bytes, answer: Answer | None
) -> tuple[Step, bytes, Printed]:
    interpreter = MontyInterpreter(limits, printed)
    step = interpreter.start(origin) if isinstance(origin, Script) else interpreter.restore(origin)
    if answer is not None and not isinstance(step, Failed):
        step = interpreter.resume(answer)
    snapshot = b"" if isinstance(step, Finished | Failed) else interpreter.suspend()
    return (snapshot, b"", printed) if isinstance(snapshot, Failed) else (step, snapshot, printed)
