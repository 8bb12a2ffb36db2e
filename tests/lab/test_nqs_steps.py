"""NQS's seven steps, from one cluster to another with which it shares no file."""

import pytest
from pairs import Pair

from harness import eventually

pytestmark = [pytest.mark.usefixtures("able"), pytest.mark.xdist_group("lab")]

NQS = "/var/lib/qyard/bin/nqs"
SCRIPT = """#!/bin/sh
#@$-r model -q out -jr
#@$-lT 10:00 -lo 64 -lN 20 -lw 8mw -lD 1
#@$
echo "$QSUB_REQID from $QSUB_HOST in $QUEUENAME with $(ulimit -n) files"
test -e $QSUB_WORKDIR/model.sh || echo "no file is shared" >&2
trap 'echo saved; exit' TERM
touch ready
while :; do sleep 1; done
"""


def test_a_request_is_routed_steered_from_its_origin_and_its_files_come_back(qyard_lab, tmp_path):
    pair = Pair(qyard_lab, tmp_path)

    def alice(command, *argv, **options):
        return pair.alice(f"{NQS}/{command}", *argv, **options)

    def manage_away(*commands):
        pair.away.controller.output(f"{NQS}/qmgr", input="\n".join(commands))

    def await_row(state, queue):
        def row():
            words = alice("qstatr", "-n", request).split()
            return (words[4], words[6]) == (state, queue) and words

        return eventually(row, f"the request to be {state} in {queue}")

    manage_away(
        "set per_request cpu_limit=(1:00:00) all; stop queue all",
        "create network_queue back destination=@home; enable queue back",
    )

    # 1. Create a request.
    pair.alice("sh", "-c", "cat > model.sh", input=SCRIPT)

    # 2. Confirm the limits of the system that will run it.
    enforced, ignored = alice("qlimit", "away").split("Ignored")
    assert enforced.startswith("worker-0@away:") and "(-lN)" in enforced and "(-lD)" in ignored

    # 3. Submit it. Its offer goes unanswered while the link is cut.
    pair.cut()
    _, request, *rest = alice("qsub", "model.sh").split()
    number, origin = request.split(".")
    assert (origin, rest) == ("home", ["submitted", "to", "queue:", "out."])

    # 4. Confirm its status, and that of its queue.
    await_row("ROUTING", "out")
    assert "out@home;  type=PIPE;  [ENABLED, RUNNING]" in alice("qstat", "out")
    pair.heal()
    await_row("QUEUED", "all@away")
    assert request in alice("qstat", "all@away")
    assert request in pair.away.login.output(f"{NQS}/qstat", "all", user="alice")

    # 5. Alter it, within the limits of the queue that has it now.
    refused = pair.home.login.run(f"{NQS}/qalter", "-lT", "2:00:00", request, user="alice")
    assert refused.returncode == 1 and "allows at most 1h" in refused.stderr
    alice("qalter", "-lT", "30:00", "-lo", "99", request)
    manage_away("start queue all")
    eventually((pair.away.hub.homes / "alice/ready").exists, "the script to run")
    session = eventually(lambda: await_row("RUNNING", "all@away")[5].strip("-"))
    assert "script" in pair.away.workers[0].output("ps", "-s", session, "-o", "args=")

    # 6. Send it messages.
    alice("qmsg", "-o", request, input="time to stop\n")
    alice("qmsg", "-m", "says the owner", request)
    first = f"{request} from {pair.home.login.name} in all with 99 files\n"
    eventually(lambda: alice("qcat", "-o", request) == first + "time to stop\n")

    # 7. End it. Its files wait for the network queue.
    alice("qdel", "-TERM", request)
    await_row("EXITING", "all@away")
    assert "Event 29 (report)" in alice("qstatr", "-f", request)
    assert not list(pair.files.glob("model.[oej]*"))
    manage_away("start queue back")
    assert pair.home.login.run(f"{NQS}/qwait", request, user="alice").stdout.startswith("exited")

    stdout, stderr, report = (pair.files / f"model.{letter}{number}" for letter in "oej")
    assert stdout.read_text() == first + "time to stop\nsaved\n"
    assert stderr.read_text().startswith("no file is shared\nsays the owner\n")
    words = " ".join(report.read_text().split())
    assert f"Job report for {request}" in words and "CPU time 30m" in words
    assert "processes 20" in words and "tapes is ignored" in words
    assert {path.stat().st_uid for path in (stdout, stderr, report)} == {pair.files.stat().st_uid}
