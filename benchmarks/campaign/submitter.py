"""Runs in the lab as a user: `python submitter.py SEED TASKS SECONDS`, or `... rows`.

It submits at an even pace, and writes a line for each submission with what came back.
"""

import json
import random
import sys
import time

import qyard
from qyard.model.filters import Filter

WORKERS = 6
# All nodes share one kernel, so the lock is held while any process of an earlier attempt exists.
JOB = """
me="$0.${QYARD_TASK_INDEX:-0}"
note() { echo "$1 $me $QYARD_RESTARTS $node" >>ledger; }
read -r node </proc/sys/kernel/hostname
exec 9>"locks/$me"
flock --nonblock 9 || note overlap
note start
sleep "$1"
note end
"""


def submit(seed: int, tasks: int, seconds: float) -> None:
    chance, began, accepted = random.Random(seed), time.monotonic(), 0
    workers = [f"worker-{number}" for number in range(WORKERS)]
    earlier: list[tuple[str, int]] = []
    with qyard.Client() as client:
        for number in range(sys.maxsize):
            if accepted >= tasks:
                return
            time.sleep(max(began + seconds * accepted / tasks - time.monotonic(), 0))
            name, rerunnable = f"j{number}", chance.random() < 0.6
            count = min(chance.randint(2, 20), tasks - accepted) if chance.random() < 0.08 else 1
            parent = chance.choice(earlier[-20:]) if earlier and chance.random() < 0.15 else None
            length = chance.choices(("0", "0.1", "1", "8"), (40, 36, 22, 2))[0]
            job = qyard.make_job(
                ["sh", "-c", JOB, name, length],
                name=name,
                array=range(count) if count > 1 else None,
                rerunnable=rerunnable,
                afterany=[parent[1]] if parent else [],
                on=chance.sample(workers, 2),  # Else the last would mostly idle.
                stdout="/dev/null",
            )
            line = {"name": name, "tasks": count, "rerunnable": rerunnable}
            told: dict[str, object]
            try:
                earlier.append((name, client.submit(job)))
                told, accepted = {"job": earlier[-1][1]}, accepted + count
            except qyard.QyardError as error:
                told = {"error": str(error)}
                time.sleep(0.5)
            print(json.dumps(line | told | {"parent": parent[0] if parent else ""}), flush=True)


def rows() -> None:
    with qyard.Client() as client:
        for task in client.tasks(Filter()):
            for index in task.indices.expand():
                detail = task.outcome.detail if task.outcome else str(task.waiting)
                row = {"job": task.job, "name": task.spec.name.decode(), "index": index}
                print(json.dumps(row | {"state": task.state.value, "detail": detail}))


if __name__ == "__main__":
    if sys.argv[1] == "rows":
        rows()
    else:
        submit(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
