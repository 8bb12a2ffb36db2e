"""Files, FIFOs and server programs as devices, through the real commands."""

import hashlib
import os
import pwd
import random
from contextlib import closing

import pytest

from harness import eventually, kill
from qyard.model import bounds
from qyard.store import pieces
from qyard.store.location import locate
from sites import ALICE, BOB


def create(shell, name, *options, queue="print"):
    shell.ok("qyard", "device", "create", name, "--queue", queue, *options)


def paper(cluster, name, *options, **more):
    create(cluster, name, "--path", cluster.write(name, ""), *options, **more)


def send(shell, text, *options):
    return shell.ok("qyard", "device", "send", *options, input=text).strip()


def states(cluster):
    return {
        each["name"]: f"{each['acceptance']}/{each['activity']}" for each in cluster.json("device")
    }


def fifo(cluster, name, **more):
    os.mkfifo(cluster.directory / name)
    create(cluster, name, "--path", name, **more)
    return cluster.directory / name


def test_files_are_copied_at_submission_and_come_out_in_order_for_each_copy(cluster):
    paper(cluster, "lp")
    cluster.write("one", "1\0\udcff\r\n")
    cluster.write("t w o", "2")
    job = cluster.ok("qyard", "device", "send", "--hold", "-n", "2", "one", "t w o").strip()
    cluster.write("one", "changed")
    assert cluster.ok("qyard", "device", "data", job) == "1\0\udcff\r\n2"
    cluster.ok("qyard", "alter", job, "--copies", "3")
    cluster.ok("qyard", "release", job)

    task = cluster.ended(job)
    assert (task.state, task.device, task.cpus) == ("completed", "lp", 0)
    assert cluster.read("lp") == "1\0\udcff\r\n2" * 3
    assert "device" in cluster.ok("qyard", "show", job)
    assert sorted(os.listdir(cluster.directory)) == ["lp", "one", "t w o"]


def test_a_device_serves_one_job_at_a_time_across_queues_and_restarts(cluster):
    pipe = fifo(cluster, "tape")
    cluster.ok("qyard", "queue", "create", "urgent", "--devices", "tape", "--priority", "5")
    first = send(cluster, "first", "-q", "print")
    cluster.await_state(first, "running")
    last = send(cluster, "last", "-q", "print", "--priority", "-1")
    third, second = send(cluster, "third", "-q", "print"), send(cluster, "second", "-q", "urgent")
    assert states(cluster) == {"tape": "enabled/active"}
    for daemon in ("server", "agent"):
        kill(cluster.pid_of(daemon))
    cluster.ok("qyard", "up")
    assert f"tape is busy with job {first}" in cluster.ok("qyard", "why", second)
    host = cluster.json("device")[0]["host"]
    assert "busy" in cluster.fails("qyard", "device", "set", "tape", "--host", host)

    cluster.ok("qyard", "device", "disable", "tape")
    assert states(cluster) == {"tape": "closed/active"}
    assert pipe.read_text() == "first"
    cluster.ended(first)
    assert states(cluster) == {"tape": "disabled/inactive"}
    cluster.ok("qyard", "device", "enable", "tape")
    with open(os.open(pipe, os.O_RDWR), "rb", buffering=0) as reader:
        cluster.ok("qyard", "wait", second, third, last)
        assert reader.read(100) == b"secondthirdlast"


def test_devices_are_tried_in_order_within_forms_and_the_run_limit(cluster):
    pipe = fifo(cluster, "slow")
    paper(cluster, "plain")
    paper(cluster, "wide", "--forms", "a3")
    cluster.ok("qyard", "config", "set", "forms", "labels")
    assert "no form 'lables' (did you mean labels?)" in cluster.fails(
        "qyard", "device", "send", "-f", "lables", input="x"
    )
    labels, blocking = send(cluster, "L", "-f", "labels"), send(cluster, "S")
    for job in (send(cluster, "W", "-f", "a3"), send(cluster, "P")):
        cluster.ended(job)
    assert (cluster.read("plain"), cluster.read("wide")) == ("P", "W")
    assert "plain does not have form labels" in cluster.ok("qyard", "why", labels)

    cluster.ok("qyard", "queue", "set", "print", "--run-limit", "1")
    cluster.ok("qyard", "device", "set", "plain", "--forms", "labels")
    assert "runs at most 1 job" in cluster.ok("qyard", "why", labels)
    cluster.ok("qyard", "cancel", blocking)
    assert cluster.ended(blocking).state == "cancelled"
    assert cluster.ended(labels).device == "plain"
    assert states(cluster)["slow"] == "enabled/inactive"
    assert pipe.is_fifo()


def test_a_failed_device_takes_itself_out_and_its_job_goes_to_the_next(cluster):
    create(cluster, "unplugged", "--path", "gone")
    create(cluster, "full", "--path", "/dev/full")
    create(cluster, "jammed", "--server", "sh -c 'echo paper jam >&2; exit 69'")
    create(cluster, "absent", "--server", "/no/such/program")
    paper(cluster, "good")

    job = send(cluster, "page")
    assert (cluster.ended(job).state, cluster.read("good")) == ("completed", "page")
    assert not (cluster.directory / "gone").exists()
    assert "paper jam" in cluster.ok("qyard", "history", job)
    kill(cluster.pid_of("server"))
    cluster.ok("qyard", "up")
    assert list(states(cluster).values()) == ["disabled/failed"] * 4 + ["enabled/inactive"]

    cluster.write("gone", "")
    cluster.ok("qyard", "device", "enable", "unplugged")
    assert cluster.ended(send(cluster, "mended")).device == "unplugged"


def test_a_server_program_decides_between_done_retry_and_a_failed_job(cluster):
    script = cluster.write(
        "server",
        f"""cd {cluster.directory}; read -r wish <"$4"
        [ "$wish" = bad ] && echo 'no such font' >&2 && exit 3
        [ -e warm ] || {{ touch warm; exit 75; }}
        printf '%s|' "$1" "$2" "$3" "$QYARD_DEVICE" "$TRAY" "$wish" "$(cat)" """,
    )
    line = f"sh {script} {{name}} {{copies}} {{form}} {{files}}"
    paper(cluster, "lp", "--server", line, "--forms", "a4", "-E", "TRAY=2")
    name = "$(touch owned) {copies} '"
    good, bad = (
        send(cluster, "good\n", "--name", name, "-n", "4", "-f", "a4"),
        send(cluster, "bad\n"),
    )

    assert (cluster.ended(good).state, cluster.task(good).restarts) == ("completed", 1)
    assert cluster.read("lp") == f"{name}|4|a4|lp|2|good||"
    outcome = cluster.ended(bad).outcome
    assert (outcome.state, outcome.exit_code) == ("failed", 3)
    assert "no such font" in outcome.detail
    assert states(cluster) == {"lp": "enabled/inactive"}


def test_a_filter_that_is_not_told_the_copies_reads_them_all(cluster):
    paper(cluster, "lp", "--server", "tr a-z A-Z")
    cluster.ended(send(cluster, "ab", "-n", "2"))

    assert cluster.read("lp") == "ABAB"


@pytest.mark.both_stores
def test_large_data_outlasts_a_restart_and_is_dropped_with_its_job(cluster):
    paper(cluster, "lp")
    data = random.Random(1).randbytes(bounds.INLINE_DATA_BYTES + bounds.PIECE_BYTES + 1)
    (cluster.directory / "large").write_bytes(data)
    job = cluster.ok("qyard", "device", "send", "--hold", "large", "-", input="end").strip()
    kill(cluster.pid_of("server"))
    cluster.ok("qyard", "up")
    cluster.ok("qyard", "release", job)

    assert cluster.ended(job).state == "completed"
    printed = (cluster.directory / "lp").read_bytes()
    assert hashlib.sha256(printed).digest() == hashlib.sha256(data + b"end").digest()
    with closing(locate(cluster.client.home, None)) as database:
        eventually(lambda: not pieces.sizes(database, os.getuid()))
    cluster.ok("qyard", "requeue", job)
    assert "is gone" in cluster.ended(job).outcome.detail


def test_a_pipe_queue_carries_device_jobs_to_a_queue_that_takes_no_others(cluster):
    paper(cluster, "lp")
    cluster.client.edit_queue("print", {"pipe_only": True})
    cluster.client.create_queue("any", {"kind": "pipe", "destinations": ["print", "batch"]})
    assert "only from pipe" in cluster.fails("qyard", "device", "send", "-q", "print", input="x")

    assert cluster.ended(send(cluster, "x", "-q", "any")).device == "lp"
    assert cluster.ended(cluster.submit("-q", "any", "--", "true")).spec.queue == "batch"


def test_mistakes_are_refused_by_name(cluster):
    assert "no device queue" in cluster.fails("qyard", "device", "send", input="x")
    paper(cluster, "lp")
    os.truncate(cluster.write("huge", ""), bounds.DATA_BYTES + 1)
    for words, cause in [
        ("device send huge", "limit of 1G"),
        ("device send lp", "empty"),
        ("device send missing", "No such file"),
        ("device send .", "Is a directory"),
        ("device send -n 1001 huge", "copies must be"),
        ("device send -q batch huge", "has no devices"),
        ("submit -q print -- true", "takes only files"),
        ("device create lp --path /dev/null", "already exists"),
        ("device create other", "needs a path"),
        ("device create other --server 'a", "no closing quotation"),
        ("device create other --path /dev/null --host nowhere", "no host 'nowhere'"),
        ("device create other --path /dev/null --queue batch", "no device queue"),
        ("device delete lp", "queue print lists"),
        ("queue set print --devices lp,pl", "no device 'pl'"),
    ]:
        assert cause in cluster.fails("qyard", *words.split()), words
    assert list(states(cluster)) == ["lp"]


def test_devices_are_declared_and_exported(cluster):
    declared = """
        devices:
          lp: {path: /dev/null, server: "tr 'a, b' x", forms: [a4], variables: {TRAY: 2}}
        queues: {batch: {}, print: {kind: device, devices: [lp]}}
    """
    assert "+ device lp" in cluster.ok("qyard", "apply", "-", "--dry-run", input=declared)
    assert not states(cluster)
    cluster.ok("qyard", "apply", "-", input=declared)
    (device,), exported = cluster.json("device"), cluster.ok("qyard", "export")
    assert (device["server"], device["variables"]) == ("tr 'a, b' x", {"TRAY": "2"})

    assert "no device 'pl'" in cluster.fails(
        "qyard", "apply", "-", input=declared.replace("[lp", "[pl")
    )
    cluster.ok("qyard", "apply", "-", input="devices: {}\nqueues: {batch: {}}")
    assert not states(cluster)
    cluster.ok("qyard", "apply", "-", input=exported)
    assert cluster.json("device") == [device]


@pytest.mark.parametrize("server", [(), ("--server", "sh -c 'id -un; cat'")])
def test_the_owner_opens_the_device_and_no_job_writes_where_they_could_not(shared, scratch, server):
    device = scratch / "device"
    device.write_text("")
    os.chown(device, pwd.getpwnam(ALICE).pw_uid, 0)
    device.chmod(0o600)
    create(shared, "lp", "--path", device, *server)

    denied = shared.client.job(job := send(shared.user(BOB), "bob"))[0].job
    assert shared.client.wait([denied], 60)
    assert "Permission denied" in shared.client.job(job)[0].outcome.detail
    shared.user(ALICE).ok("qyard", "wait", send(shared.user(ALICE), "text"))
    assert device.read_text() == f"{ALICE}\n" * bool(server) + "text"
    assert "belongs to" in shared.user(ALICE).fails("qyard", "device", "data", job)
    shared.client.edit_queue("print", {"users": [ALICE]})
    assert "only for" in shared.user(BOB).fails("qyard", "device", "send", input="x")


def test_a_device_on_another_host_waits_for_it_and_fetches_large_data(site, scratch):
    head, bench = site.create().head, site.join("bench")
    (device := scratch / "device").touch()
    device.chmod(0o666)
    create(head, "meter", "--path", device, "--server", "wc -c", "--host", "bench")
    eventually(lambda: states(head) == {"meter": "enabled/inactive"})
    bench.ok("qyard", "down")
    eventually(lambda: states(head) == {"meter": "enabled/failed"})
    size = bounds.INLINE_DATA_BYTES + 1
    job = send(head.user(ALICE), "x" * size)
    assert "host bench is down" in head.ok("qyard", "why", job)
    bench.ok("qyard", "up")

    assert (head.ended(job).node, device.read_text()) == ("bench", f"{size}\n")
