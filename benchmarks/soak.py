"""Mixed load from several processes and two tenants, while workers are killed and the store is restarted.

python benchmarks/soak.py [--store postgres|redis] [--seconds 600] [--rate 5] [--seed 1]

Needs the servers' programs. After the load it waits up to three minutes for what is still open, and checks
the tools' own record of effects against the history. The seed fixes the jobs and the mishaps, but not how
they interleave. The files of a run that finds a fault are kept.
"""

import argparse
import asyncio
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import compress
from pathlib import Path

import soak_load
from soak_checks import Evidence, actions, is_open
from soak_load import REPEATABLE, WORKERS, Delivery, Job, Plan, Service
from soak_shop import TENANTS, Journal
from timing import Targets

sys.path.append(str(Path(__file__).parents[1]))
from tests.postgres_server import PostgresServer
from tests.redis_server import DURABLE, RedisServer

DRAIN_SECONDS = 180
MISHAPS = {"kill": 15, "restart": 10, "dropped connections": 6, "long outage": 1, "long freeze": 2}
LONG_SECONDS = 11
"""Longer than a lease."""
MOST_GROWTH = {"peak memory, MB": 1.1, "Python's memory blocks": 1.05, "threads": 1.5, "open files": 1.5}
"""Of the lowest reading, from the second quarter of the run to the last. Only a leak raises that."""


@contextmanager
def webhook_receiver(journal: Journal):
    """Gives its URL. It refuses one delivery in twenty, but no notification twice, so that a run ends."""
    refused = set()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body, id = self.rfile.read(int(self.headers["Content-Length"])), self.headers["webhook-id"]
            if not body:  # its sender was killed
                return
            if id not in refused and random.random() < 0.05:
                refused.add(id)
                return self.send_error(503)
            event = json.loads(body)
            about = {"key": event["data"]["approval_id"], "tenant": event["data"]["tenant"]}
            kind = event["type"].removeprefix("call.")
            journal.add("notifications", id=id, type=kind, timestamp=event["timestamp"], **about)
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


class Crew(dict):
    """The processes, by role."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        for role in ("desk", *map(str, range(WORKERS))):
            self.start(role)

    def start(self, role: str) -> None:
        self[role] = subprocess.Popen(
            [sys.executable, soak_load.__file__, role, json.dumps(asdict(self.plan))]
        )

    def kill(self, role: str) -> None:
        if (status := self[role].poll()) not in (None, 0):
            Journal(Path(self.plan.folder)).add("faults", text=f"process {role} ended with status {status}")
        self[role].kill()
        self[role].wait()

    def freeze(self, role: str) -> None:
        self[role].send_signal(signal.SIGSTOP)
        try:
            time.sleep(LONG_SECONDS)
        finally:
            self[role].send_signal(signal.SIGCONT)

    def close(self) -> None:
        for role in self:
            self.kill(role)


def cause_mishaps(plan: Plan, server, crew: Crew) -> Counter:
    chance, caused = random.Random(plan.seed), Counter()
    while (pause := chance.uniform(0.5, 5)) < plan.start + plan.seconds - time.time():
        time.sleep(pause)
        [mishap] = chance.choices(list(MISHAPS), list(MISHAPS.values()))
        caused[mishap] += 1
        Journal(Path(plan.folder)).add("mishaps", mishap=mishap)
        role = chance.choice([role for role in crew if role != "0"])  # whose memory is watched
        if mishap == "long freeze":
            crew.freeze(role)
        elif mishap == "kill":
            crew.kill(role)
            crew.start(role)
        elif mishap == "dropped connections":
            server.drop_connections(plan.store)
        else:
            server.kill()
            time.sleep(chance.uniform(0, 1) if mishap == "restart" else LONG_SECONDS)
            server.start()
    return caused


async def drain(service: Service) -> Evidence:
    """Deliver each job that may be repeated until it ends, and wait for the desk and the notifications."""
    plan, slots = service.plan, asyncio.Semaphore(4)
    jobs = [job for n in range(plan.jobs) if (job := Job(plan.seed, n)).kind in REPEATABLE]
    left = [(job, tenant) for job in jobs for tenant in TENANTS]

    async def stays_open(job, tenant):
        async with slots:
            await (delivery := Delivery(service, job, tenant, is_last=True)).run()
            return delivery.is_open

    while left and time.time() < plan.stop - 10:
        are_open = await asyncio.gather(*(stays_open(*each) for each in left))
        left = [*compress(left, are_open)]
        await asyncio.sleep(2)
    for job, tenant in left:
        service.fault(f"job {job.n} ({job.kind}) of {tenant} never ended")
    while True:
        history = []
        while page := await service.executor.history(limit=1000, after=history[-1].id if history else None):
            history += page
        evidence = Evidence(service.journal, history)
        if not (any(map(is_open, history)) or any(evidence.not_notified())) or time.time() > plan.stop - 10:
            return evidence
        await asyncio.sleep(10)


def report(evidence: Evidence, targets: Targets) -> bool:
    """Says whether there were faults."""
    notified, answers = [each["id"] for each in evidence.notifications], evidence.answers
    print(f"    {len(evidence.effects)} effects, {len(evidence.history)} records")
    print(f"    {len(answers)} answers, {sum(answer['reused'] for answer in answers)} of them reused")
    print(f"    {len(set(notified))} notifications, {len(notified) - len(set(notified))} delivered again")
    print(f"    answers: {tally(answer['status'] for answer in answers)}")
    print(f"    log entries: {tally(action for record in evidence.history for action in actions(record))}")
    faults = evidence.faults()
    for name, lines in faults.items():
        targets.at_most(name, len(lines), 0)
        for line in lines[:3]:
            print(f"        {line}")
    usage = evidence.journal.read("usage")
    quarter = len(usage) // 4
    for name, most in MOST_GROWTH.items():
        early, late = (
            min(sample[name] for sample in samples)
            for samples in (usage[quarter : 2 * quarter], usage[-quarter:])
        )
        targets.at_most(f"{name}: {late:.0f} / {early:.0f}", late / early, most)
    return any(faults.values())


def tally(items) -> str:
    return ", ".join(f"{count} {item}" for item, count in Counter(items).most_common())


def soak(store: str, seconds: float, rate: float, seed: int) -> int:
    folder, targets = Path(tempfile.mkdtemp(prefix=f"toolrail-soak-{store}-")), Targets()
    print(f"{store}: {seconds:g} s, {rate:g} jobs a second for each tenant, seed {seed}", flush=True)
    with ExitStack() as stack:
        server = (
            PostgresServer(fsync="on") if store == "postgres" else RedisServer(folder / "redis", *DURABLE)
        )
        stack.enter_context(server)
        url = server.new_database() if store == "postgres" else server.url
        hook, start = stack.enter_context(webhook_receiver(Journal(folder))), time.time() + 3
        plan = Plan(str(folder), url, hook, seed, start, seconds, rate, start + seconds + DRAIN_SECONDS)
        service, crew = Service(plan), Crew(plan)
        stack.callback(crew.close)
        print(f"    mishaps: {tally(cause_mishaps(plan, server, crew).elements())}", flush=True)
        for number in range(WORKERS):
            crew[str(number)].wait(plan.stop - time.time())
        evidence = asyncio.run(drain(service))
    print(f"    {sum(os.times()[:4]) / (time.time() - start):.2f} cores in all")
    if report(evidence, targets):
        (folder / "history.jsonl").write_text("".join(f"{json.dumps(asdict(r))}\n" for r in evidence.history))
        print(f"    the files are in {folder}")
    else:
        shutil.rmtree(folder)
    return targets.verdict()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--store", choices=("postgres", "redis"), help="default: one after the other")
    parser.add_argument("--seconds", type=float, default=600, help="for each store")
    parser.add_argument("--rate", type=float, default=5, help="jobs a second, for each tenant")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.seconds * options.rate < 20:
        parser.error("a run needs at least 20 jobs")
    os.environ["no_proxy"] = "127.0.0.1"
    if options.store:
        sys.exit(soak(**vars(options)))
    # A process for each, so that nothing of one run is left in the next.
    command = [sys.executable, *sys.argv, "--store"]
    sys.exit(max(subprocess.call([*command, store]) for store in ("postgres", "redis")))
