"""Jobs under random faults in a lab with two controllers: `python -m benchmarks.campaign`.

Needs root. The seed fixes the jobs and the faults, and not how they interleave.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import msgspec

from benchmarks.campaign import audit, faults
from benchmarks.campaign.faults import Fault
from benchmarks.campaign.submitter import WORKERS
from qyard.formats import sind
from qyard.formats.sind_model import BACKUP
from qyard.lab.cluster import Lab, Labs, together
from qyard.lab.node import Node
from qyard.model.errors import QyardError

CLUSTER = f"""
kind: Cluster
nodes: [{{role: controller, backupController: true}}, db, submitter, worker: {WORKERS}]
defaults: {{cpus: 6}}
users: [alice]
slurm: {{main: "SlurmctldTimeout=2 SlurmdTimeout=4 KillWait=1"}}
qyard: {{auth: key}}
"""
SECONDS_PER_FAULT = 1.6
_DRAIN_SECONDS = 120
_IN_NAMESPACE = "QYARD_CAMPAIGN_HAS_MOUNTS"


@contextmanager
def _cluster(directory: Path) -> Iterator[Lab]:
    """Each node's state is on a file system of its own, which can be filled."""
    spec = sind.read(CLUSTER.encode(), "the cluster file")
    with ExitStack() as stack:
        lab = Labs(str(directory)).create(spec, "/", os.environ, ends_with_caller=True)
        stack.callback(lab.delete)
        lab.controller.qyard("config", "unset", "preferred_head")
        lab.controller.qyard("queue", "set", "all", "--lease", "6s")
        together(node.power_cut for node in lab.nodes)
        for node in lab.nodes:
            state, saved = node.disk / "var/lib", node.disk / "var/saved"
            state.rename(saved)
            state.mkdir()
            options = f"size={faults.DISK_SIZE},mode=755"
            subprocess.run(["mount", "-t", "tmpfs", "-o", options, "state", state], check=True)
            stack.callback(subprocess.check_call, ["umount", "--lazy", str(state)])
            subprocess.run(["cp", "-a", f"{saved}/.", state], check=True)
        together(node.power_on for node in lab.nodes if node.serves_others)
        together(node.power_on for node in lab.nodes)
        yield lab


class Striker:
    """A node suffers one fault at a time, and faults on different nodes overlap."""

    def __init__(self, lab: Lab) -> None:
        self._lab, self._began = lab, time.monotonic()
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self.done: Counter[str] = Counter()
        self.struck: set[str] = set()
        self.problems: list[str] = []

    def _node(self, target: str) -> Node:
        if target in ("leader", "standby"):
            first_leads = faults.last_known_leader(self._lab["submitter"]) == "controller"
            target = "controller" if first_leads == (target == "leader") else BACKUP
        return self._lab[target]

    def check_daemons(self, node: Node) -> None:
        for name in ("agent", "server")[: 1 + (node.spec.role == "controller")]:
            if not faults.daemon_pid(node, name):
                self.problems.append(f"the {name} of {node.name} ended by itself")
                node.run("qyard", "up")

    def strike(self, fault: Fault) -> None:
        node = self._node(fault.target)
        with self._turns[node.name]:
            try:
                self.check_daemons(node)
                now = time.monotonic() - self._began
                told = f"{fault.kind.name}: {node.name} ({fault.target}), {fault.seconds:.1f} s"
                print(f"{now:6.1f} {told}", file=sys.stderr)
                if fault.kind.ends_runs:
                    self.struck.add(node.name)
                with fault.kind.strike(node):
                    self.done[fault.kind.name] += 1
                    time.sleep(fault.seconds)
            except (QyardError, OSError, subprocess.SubprocessError) as error:
                self.problems.append(f"{fault.kind.name} on {node.name} went wrong: {error}")

    def carry_out(self, plan: list[Fault]) -> None:
        timers = [threading.Timer(fault.at, self.strike, [fault]) for fault in plan]
        for timer in timers:
            timer.daemon = True
            timer.start()
        for timer in timers:
            timer.join()
        for node in self._lab.nodes:
            self.check_daemons(node)


def _tracebacks(lab: Lab) -> Iterator[str]:
    for node in lab.nodes:
        for log in node.disk.glob("var/lib/qyard/**/*.log"):
            _, found, rest = log.read_text(errors="replace").partition("Traceback")
            if found:
                yield f"a traceback in {log.name} of {node.name}:{rest[:3000]}"


def _run(lab: Lab, options: argparse.Namespace) -> int:
    began, home, login = time.monotonic(), lab.hub.homes / "alice", lab["submitter"]
    shutil.copy(Path(__file__).with_name("submitter.py"), home)
    login.output("sh", "-c", "mkdir locks; touch ledger", user="alice")
    seconds = options.faults * SECONDS_PER_FAULT
    program = [sys.executable, "submitter.py"]
    command = login.command([*program, *map(str, (options.seed, options.jobs, seconds))], "alice")
    striker = Striker(lab)
    with open(home / "submitted", "wb") as log, subprocess.Popen(command, stdout=log) as submitter:
        striker.carry_out(faults.plan(options.seed, options.faults, seconds, WORKERS))
    if submitter.returncode:
        striker.problems.append(f"the submitter exited with {submitter.returncode}")
    deadline = time.monotonic() + _DRAIN_SECONDS + options.jobs / 50
    status = partial(login.qyard, "status", "--json")
    while any(msgspec.json.decode(status())["tasks"].values()) and time.monotonic() < deadline:
        time.sleep(1)
    decoder = msgspec.json.Decoder
    submitted = decoder(audit.Submitted).decode_lines((home / "submitted").read_bytes())
    rows = decoder(audit.Row).decode_lines(login.output(*program, "rows", user="alice"))
    notes = [audit.Note(*line.split()) for line in (home / "ledger").read_text().splitlines()]
    found = [*audit.breaches(submitted, rows, notes, striker.struck), *striker.problems]
    found += _tracebacks(lab)
    logs = (lab[name].disk / lab[name].logs["server"][1:] for name in ("controller", BACKUP))
    starts = Counter(note.task for note in notes if note.what == "start")
    errors = Counter(each.error for each in submitted if each.error)
    figures = {
        "Seed": options.seed,
        "Jobs and array tasks accepted": sum(each.tasks for each in submitted if each.job),
        "Submissions that ended in an error": errors.total(),
        "Faults": f"{striker.done.total()}: {_listed(striker.done)}",
        "Terms of office": sum(log.read_text().count("leads, in epoch") for log in logs),
        "Final states": _listed(Counter(row.state.value for row in rows)),
        "Rerunnable tasks that were run again": sum(count > 1 for count in starts.values()),
        "Seconds": round(time.monotonic() - began),
        "Breaches": len(found),
    }
    for line in (*(f"{count} times: {error}" for error, count in errors.items()), *found[:50]):
        print(line, file=sys.stderr)
    print("| | |\n|---|---|", *(f"| {key} | {value} |" for key, value in figures.items()), sep="\n")
    return int(bool(found))


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())


def _keep(lab: Lab, directory: Path) -> None:
    for node in lab.nodes:
        (directory / node.name).mkdir(parents=True, exist_ok=True)
        for log in node.disk.glob("var/lib/**/*.log"):
            shutil.copy(log, directory / node.name)
    for name in ("ledger", "submitted"):
        shutil.copy(lab.hub.homes / "alice" / name, directory)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000, help="each task of an array counts")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 20))
    parser.add_argument("--logs", type=Path, metavar="DIRECTORY", help="keep the logs there")
    options = parser.parse_args()
    if os.getuid():
        parser.error("this needs root")
    if _IN_NAMESPACE not in os.environ:  # So that no mount outlives it.
        again = ["unshare", "--mount", sys.executable, "-m", "benchmarks.campaign", *sys.argv[1:]]
        os.execvpe(again[0], again, os.environ | {_IN_NAMESPACE: "yes"})
    with tempfile.TemporaryDirectory(prefix="qyard-campaign-") as base, _cluster(Path(base)) as lab:
        try:
            return _run(lab, options)
        finally:
            if options.logs:
                _keep(lab, options.logs)


if __name__ == "__main__":
    sys.exit(main())
