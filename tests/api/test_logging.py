"""The daemons' own logs."""

import json
import sys
from datetime import datetime

from qyard.local.logs import OLD_LOGS, ROTATION_BYTES

WRITER = """
import logging, os, sys
from qyard.local import logs
logs.ROTATION_BYTES = 1000
logs.write_to(sys.argv[1])
logs.start("test", host="n7")
reader, writer = os.pipe()
if not os.fork():
    os.read(reader, 1)
    os.write(2, b"from a child that never logs\\n")
    os._exit(0)
for number in range(60):
    logging.info("%d %s", number, 'x"}\\n{"level": \\x1b\\udcff')
os.write(writer, b"x")
os.wait()
raise ValueError("the end")
"""


def test_lines_are_json_and_all_writers_outlast_a_rotation(unstarted):
    assert unstarted.run(sys.executable, "-c", WRITER, "a.log").returncode == 1

    names = [f"a.log.{age}" for age in range(OLD_LOGS, 0, -1)] + ["a.log"]
    assert {path.name for path in unstarted.directory.iterdir()} == set(names)
    *lines, raw, last = "".join(map(unstarted.read, names)).splitlines()
    assert [json.loads(line)["message"] for line in lines] == [
        f'{number} x"}}\n{{"level": \x1b\udcff' for number in range(60 - len(lines), 60)
    ]
    assert raw == "from a child that never logs"
    failure = json.loads(last)
    assert (failure["level"], failure["daemon"], failure["host"]) == ("critical", "test", "n7")
    assert failure["traceback"].endswith("ValueError: the end")


def test_the_daemons_rotate_a_full_log(unstarted):
    unstarted.up().ok("qyard", "down")
    for name in ("server", "agent"):
        with open(unstarted.home / f"{name}.log", "r+b") as log:
            log.truncate(ROTATION_BYTES)
    unstarted.up()

    for name in ("server", "agent"):
        assert (unstarted.home / f"{name}.log.1").stat().st_size == ROTATION_BYTES
        lines = map(json.loads, (unstarted.home / f"{name}.log").read_text().splitlines())
        (ready,) = (line for line in lines if "is ready" in line["message"])
        assert (ready["daemon"], ready["pid"]) == (name, unstarted.pid_of(name))
        assert datetime.fromisoformat(ready["time"]).tzinfo
