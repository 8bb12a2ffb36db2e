"""Speed and weight on one machine: `python -m benchmarks.one_machine [WORKLOAD...]`.

Each figure is a ratio to a floor that is measured in turns with it, at two slots.
"""

import getpass
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import qyard
from benchmarks.rig import Rig, cluster, seconds
from qyard.model.account_edits import Edit, PutAssociation, SetUsage
from qyard.model.accounts import Association
from qyard.model.filters import Filter
from qyard.model.task import State

SLOTS = 2
TASKS = 5000
WAITING = 100_000
MANY = 10_000
USERS, ACCOUNTS = 5000, 500
ROUNDS = 3
SAMPLES = 41
IDLE_SECONDS = 10

Row = tuple[str, str, str, bool]
"""The work, what was measured, the target, and whether it was met."""


def _array_rate(rig: Rig) -> float:
    script = rig.script("noop.sh", "")
    start = time.perf_counter()
    job = rig.qyard("submit", "--array", f"1-{TASKS}", "--output", "/dev/null", script)
    rig.qyard("wait", job)
    return TASKS / (time.perf_counter() - start)


def _xargs_rate(rig: Rig) -> float:
    script, numbers = rig.script("noop.sh", ""), "\n".join(map(str, range(TASKS)))
    return TASKS / seconds(lambda: rig.run("xargs", f"-P{SLOTS}", "-n1", script, stdin=numbers))


def _load_with_waiting_jobs(rig: Rig) -> None:
    """A third CPU holds the only licence, and that leaves two slots."""
    rig.qyard("up", "--cpus", str(SLOTS + 1))
    rig.qyard("config", "set", "resource.licence", "1")
    rig.qyard("submit", "--resource", "licence", "--output", "/dev/null", "--", "sleep", "3600")
    chance = random.Random(0)
    rig.client.submit_many(
        qyard.make_job(
            ["echo", str(number)],
            name=f"waiting-{number}",
            cpus=chance.randint(1, SLOTS),
            memory=chance.randint(1, 2000) << 20,
            time_limit=chance.randint(60, 86400),
            priority=chance.randint(-100, 100),
            resources={"licence": 1},
        )
        for number in range(WAITING)
    )
    (pending,) = rig.client.counts(Filter(states=frozenset({State.PENDING})))
    assert pending.tasks == WAITING


def throughput() -> Iterator[Row]:
    with cluster(SLOTS) as idle, cluster(SLOTS) as loaded:
        _load_with_waiting_jobs(loaded)
        rounds = [
            (_xargs_rate(idle), _array_rate(idle), _array_rate(loaded)) for _ in range(ROUNDS)
        ]
    floor, plain, crowded = map(median, zip(*rounds, strict=True))
    measured = f"{plain:.0f}/s; xargs {floor:.0f}/s: {plain / floor:.0%}"
    yield f"Array of {TASKS:,} no-op scripts", measured, "35% of xargs", plain >= 0.35 * floor
    measured = f"{crowded:.0f}/s: {crowded / plain:.0%}"
    work = f"The same while {WAITING:,} jobs wait"
    yield work, measured, "80% of the above", crowded >= 0.8 * plain


def _load_with_accounts(rig: Rig) -> None:
    """Three levels with limits that are counted and never reached, and usage for everyone."""
    chance = random.Random(0)
    limits = {"running.cpus": 1000, "user_running.jobs": 500, "used.cpus": 10**12}
    edits: list[Edit] = []
    for number in range(ACCOUNTS):
        parent = f"account{number // 10 - 1}" if number >= 10 else "root"
        shares = chance.randint(1, 100)
        account = Association(f"account{number}", parent=parent, shares=shares, limits=limits)
        edits.append(PutAssociation(account))
    for number in range(1, USERS + 1):
        user = getpass.getuser() if number == USERS else f"user{number}"
        place = Association(f"account{(number - 1) % ACCOUNTS}", user)
        edits += [PutAssociation(place), SetUsage(place.key, chance.randint(0, 10**6))]
    rig.client.accounts.edit(edits)
    rig.client.configure("accounting_storage_enforce", "limits,qos")


def accounts() -> Iterator[Row]:
    with cluster(SLOTS) as idle, cluster(SLOTS) as loaded:
        loading = seconds(lambda: _load_with_accounts(loaded))
        rounds = [(_array_rate(idle), _array_rate(loaded)) for _ in range(ROUNDS)]
        (charge,) = loaded.client.accounts.charges(0, time.time())
        assert (charge.account, charge.jobs) == (f"account{ACCOUNTS - 1}", ROUNDS * TASKS)
    plain, charged = map(median, zip(*rounds, strict=True))
    work = f"The same array with {USERS:,} users in {ACCOUNTS} accounts"
    measured = (
        f"{charged:.0f}/s; plain {plain:.0f}/s: {charged / plain:.0%}; set up in {loading:.1f} s"
    )
    yield work, measured, "80% of plain", charged >= 0.8 * plain


def latency() -> Iterator[Row]:
    """The program reads the clock, so both figures end at the same instruction."""
    argv = ["/bin/date", "+%s.%N"]
    with cluster(SLOTS) as rig:
        stamp = rig.directory / "stamp"

        def until_stamp(start: Callable[[], object]) -> float:
            time.sleep(0.1)  # So that every process is asleep, as on an idle cluster.
            began = time.time()
            start()
            return float(stamp.read_text()) - began

        def bare() -> None:
            output = (os.POSIX_SPAWN_OPEN, 1, stamp, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            os.waitpid(os.posix_spawn(argv[0], argv, os.environ, file_actions=[output]), 0)

        def queued() -> None:
            rig.client.wait([rig.client.submit(qyard.make_job(argv, stdout=stamp))])

        samples = [(until_stamp(bare), until_stamp(queued)) for _ in range(SAMPLES)]
    floor, ours = map(median, zip(*samples, strict=True))
    measured = f"{ours * 1e3:.1f} ms; bare {floor * 1e3:.1f} ms: {ours / floor:.1f} times"
    yield "Python API to the first instruction", measured, "under 15 times", ours < 15 * floor


def call() -> Iterator[Row]:
    with cluster(SLOTS) as rig:
        script = rig.script("noop.sh", "")
        samples = [
            (
                seconds(lambda: rig.run(sys.executable, "-c", "pass")),
                seconds(lambda: rig.qyard("submit", "--hold", script)),
            )
            for _ in range(SAMPLES)
        ]
    floor, ours = map(median, zip(*samples, strict=True))
    measured = f"{ours * 1e3:.0f} ms; Python {floor * 1e3:.0f} ms: {ours / floor:.1f} times"
    yield "One `qyard submit`", measured, "under 5 times", ours < 5 * floor


def many() -> Iterator[Row]:
    def used() -> float:
        return time.process_time() + int(server.read_text().split()[0]) / 1e9

    samples = []
    for _ in range(ROUNDS):
        with cluster(SLOTS) as rig:
            rig.qyard("queue", "stop", "batch")
            server = Path(f"/proc/{rig.client.status().pid}/schedstat")
            before = used()
            rig.client.submit_many(
                qyard.make_job(["echo", str(n)], memory="100M", time_limit="2h")
                for n in range(MANY)
            )
            samples.append(used() - before)
    work = f"{MANY:,} jobs through `make_job` and `submit_many`"
    yield work, f"{median(samples):.2f} s of CPU", "under 1.4 s", median(samples) < 1.4


def idle() -> Iterator[Row]:
    """After work, so that the warm shepherds are counted."""

    def total(name: str, figure: Callable[[str], int]) -> int:
        return sum(figure(Path(f"/proc/{pid}/{name}").read_text()) for pid in pids)

    def cpu_nanoseconds() -> int:
        return total("schedstat", lambda text: int(text.split()[0]))

    with cluster(SLOTS) as rig:
        _array_rate(rig)
        time.sleep(IDLE_SECONDS)
        pids = rig.processes()
        before = cpu_nanoseconds()
        time.sleep(IDLE_SECONDS)
        used = (cpu_nanoseconds() - before) / 1e6
        megabytes = (
            total("smaps_rollup", lambda text: int(text.split("Pss:")[1].split()[0])) * 1024 / 1e6
        )
    yield (
        f"PSS of all {len(pids)} processes, idle",
        f"{megabytes:.0f} MB",
        "under 100 MB",
        megabytes < 100,
    )
    yield f"Their CPU time in {IDLE_SECONDS} idle seconds", f"{used:.1f} ms", "none", used < 1


WORKLOADS = {each.__name__: each for each in (throughput, accounts, latency, call, many, idle)}


def main() -> int:
    if unknown := set(sys.argv[1:]) - WORKLOADS.keys():
        sys.exit(f"there is no workload {min(unknown)}; there are {', '.join(WORKLOADS)}")
    print("| Work | Measured | Target | Met |\n|---|---|---|---|")
    missed = False
    for name in sys.argv[1:] or WORKLOADS:
        for *cells, met in WORKLOADS[name]():
            print("|", " | ".join([*cells, "yes" if met else "no"]), "|", flush=True)
            missed = missed or not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
