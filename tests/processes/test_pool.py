import importlib.util
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.probes import eventually, is_running, until_ended
from toolrail._data.context import ToolContext
from toolrail._data.errors import ToolError
from toolrail._runtime.processes import (
    CallNotSent,
    ResultNotReturned,
    WorkerLost,
    WorkerPool,
    WorkerTimeout,
    workers,
)


def run(fn, *args, timeout=None, on_progress=None):
    return workers.lease().run(fn, args, {}, timeout, on_progress)


def hang_with_a_child():
    child = subprocess.Popen(["sleep", "600"])
    ToolContext().progress(os.getpid(), child.pid)
    child.wait()


def start_script(tmp_path, body):
    path = tmp_path / "script.py"
    path.write_text("from toolrail._runtime.processes import workers\n" + textwrap.dedent(body))
    return subprocess.Popen([sys.executable, path], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_closures_run_in_a_warm_worker():
    offset = 5
    assert workers.lease().run(lambda a, *, b: a + b + offset, [1], {"b": 2}, float("inf")) == 8
    assert run(os.getpid) == run(os.getpid) != os.getpid()
    assert run(bytes.upper, b"a" * 5_000_000) == b"A" * 5_000_000


def test_a_script_needs_no_main_guard_and_keeps_its_classes(tmp_path):
    script = start_script(
        tmp_path,
        """
        import os
        print("loaded")
        RATE = 2
        class Price:
            def rate(self):
                return RATE
        def quote():
            print("from the tool")
            os.write(1, b"from C")
            return Price()
        price = workers.lease().run(quote, (), {})
        RATE = 3
        print(type(price) is Price, Price().rate())
        """,
    )
    assert script.communicate() == ("loaded\nTrue 3\n", "from the tool\nfrom C")


def test_a_warm_worker_follows_the_parent(tmp_path, monkeypatch):
    run(os.chdir, "/")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("SHOP_REGION", "north")
    assert run(lambda: (os.getcwd(), sys.path, os.environ["SHOP_REGION"])) == (os.getcwd(), sys.path, "north")


def test_a_module_loaded_by_path_is_found_and_its_import_is_not_timed(tmp_path, monkeypatch):
    (tmp_path / "plugin.py").write_text("import time\ntime.sleep(0.6)\ndef name(): return __name__")
    spec = importlib.util.spec_from_file_location("a_plugin", tmp_path / "plugin.py")
    monkeypatch.setitem(sys.modules, "a_plugin", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    assert run(module.name, timeout=0.5) == "a_plugin"


class Overdrawn(Exception):
    def __init__(self, account, *, short):
        super().__init__(f"{account} is short by {short}")
        self.short = short


@pytest.mark.parametrize(
    "make",
    [
        lambda: Overdrawn("a1", short=3),
        lambda: ToolError("no such order"),
        lambda: FileNotFoundError(2, "No such file", "a.txt"),
        lambda: UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        lambda: ExceptionGroup("both", [Overdrawn("a1", short=3), KeyError("k")]),
        lambda: SystemExit(3),
    ],
)
def test_an_exception_comes_back_as_it_was_raised(make):
    def fail():
        raise make()

    with pytest.raises(type(make())) as caught:
        run(fail)
    assert "in fail" in vars(caught.value).pop("__notes__")[0]
    assert (str(caught.value), vars(caught.value)) == (str(make()), vars(make()))


@pytest.mark.parametrize("copyable", [True, False])
def test_an_exception_keeps_its_cause_if_that_can_be_copied(copyable):
    def fail():
        raise ToolError("try later") from LookupError(1 if copyable else threading.Lock())

    with pytest.raises(ToolError) as caught:
        run(fail)
    assert isinstance(caught.value.__cause__, LookupError) is copyable


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


@pytest.mark.parametrize(("make", "reason"), [(threading.Lock, "lock"), (Unloadable, "not a number")])
def test_what_cannot_be_copied_says_whether_the_call_ran(make, reason):
    def fail():
        raise ValueError(make())

    with pytest.raises(CallNotSent, match=f"did not run.*{reason}"):
        run(id, make())
    with pytest.raises(ResultNotReturned, match=f"ran, but its result.*{reason}"):
        run(make)
    with pytest.raises(ResultNotReturned, match=f"ran, but its exception.*{reason}"):
        run(fail)
    assert run(abs, -1) == 1


def test_a_timeout_kills_the_call_and_its_children():
    pids = []
    with pytest.raises(WorkerTimeout):
        run(hang_with_a_child, timeout=0.5, on_progress=lambda *report: pids.extend(report[:2]))
    assert len(pids) == 2
    until_ended(*pids)


def test_endless_progress_does_not_put_off_the_timeout():
    def chatter():
        while True:
            ToolContext().progress(1)

    with pytest.raises(WorkerTimeout):
        run(chatter, timeout=0.1, on_progress=lambda *_: time.sleep(0.001))


def test_kill_ends_only_its_own_call():
    finished = workers.lease()
    pid = finished.run(os.getpid, (), {})
    finished.kill()
    worker, pids = workers.lease(), []
    with ThreadPoolExecutor() as threads:
        call = threads.submit(
            worker.run, hang_with_a_child, (), {}, None, lambda *report: pids.extend(report)
        )
        assert eventually(lambda: pids)[0] == pid
        worker.kill()
    assert isinstance(call.exception(), WorkerLost)
    until_ended(*pids[:2])


def test_a_call_killed_before_it_starts_never_runs():
    worker = workers.lease()
    worker.kill()
    with pytest.raises(CallNotSent):
        worker.run(os.getpid, (), {})


def test_a_crash_is_seen_though_a_child_lives_on():
    def crash():
        if os.fork() == 0:
            time.sleep(600)
        os._exit(7)

    with pytest.raises(WorkerLost, match="status 7"):
        run(crash)


def test_a_worker_that_died_while_idle_is_replaced():
    os.kill(pid := run(os.getpid), signal.SIGKILL)
    until_ended(pid)
    assert run(os.getpid) != pid


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_workers_end_with_their_parent(tmp_path, ending):
    script = start_script(
        tmp_path,
        """
        import os, re, signal, subprocess, sys
        from toolrail._data.context import ToolContext
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def hang():
            ToolContext().progress(os.getpid(), subprocess.Popen(["sleep", "600"]).pid, "")
            while sys.platform == "linux":
                re.match("(a+)+b", "a" * 99)  # holds the GIL
            signal.pause()
        busy, idle = workers.lease(), workers.lease()
        print(idle.run(os.getpid, (), {}), end=" ")
        busy.run(hang, (), {}, None, lambda *pids: print(*pids, flush=True))
        """,
    )
    pids = script.stdout.readline().split()
    assert len(pids) == 3
    script.send_signal(ending)
    script.communicate()
    until_ended(*pids)


def test_a_forked_child_gets_workers_of_its_own():
    def child():
        assert run(os.getppid) == os.getpid()

    pid = run(os.getpid)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
    assert run(os.getpid) == pid


def test_idle_workers_are_bounded_and_retired():
    pool = WorkerPool(most_idle=1, idle_seconds=1)
    kept, extra = [worker.run(os.getpid, (), {}) for worker in [pool.lease(), pool.lease()]]
    assert is_running(kept) and not is_running(extra)
    until_ended(kept)


def test_a_burst_of_short_calls_shares_workers():
    with ThreadPoolExecutor(60) as threads:
        results = list(threads.map(lambda number: run(lambda: (number, os.getpid())), range(60)))
    assert [number for number, _ in results] == list(range(60))
    assert len({pid for _, pid in results}) < 60


def test_a_caller_whose_folder_was_deleted_is_still_served(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    assert run(abs, -1) == 1


def test_a_gevent_caller_is_served_while_its_other_greenlets_run(tmp_path):
    script = """
    from gevent import monkey; monkey.patch_all()
    import gevent, os, time
    from toolrail._runtime.processes import workers
    def wait_for_file(padding):
        open("began", "w").close()
        while not os.path.exists("go"):
            time.sleep(0.01)
        return padding
    call = gevent.spawn(workers.lease().run, wait_for_file, ["x" * 3_000_000], {})
    while not (os.path.exists("began") or call.ready()):
        time.sleep(0.01)
    open("go", "w").close()
    print(len(call.get()))
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    assert subprocess.check_output(command, cwd=tmp_path, text=True, timeout=60) == "3000000\n"
