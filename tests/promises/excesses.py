"""For each of `model.bounds`, the least input that goes past it, and words of the refusal.

Each runs in a fork of its own, and is given a cluster in memory with one node, and a directory.
"""

import gzip
from unittest import mock

from engine.rig import ADA, after
from engine.world import World

from harness import PATIENCE
from qyard.dialects.pbs import depend, qmgr_language
from qyard.dialects.pbs.chunks import Pieces
from qyard.engine import (
    accounts,
    admission,
    device_setup,
    overflow,
    overflow_setup,
    peeking,
    peers,
    reservations,
    steps,
    transfers,
)
from qyard.engine.account_draft import Draft
from qyard.formats import hostlist, policy_files, swf
from qyard.formats.declaration import reader
from qyard.formats.migration import files
from qyard.local.hook import Hook, HookError
from qyard.model import bounds, indices, quotas, units, users, validation
from qyard.model.access import Caller
from qyard.model.account_edits import PutAssociation, PutQos
from qyard.model.accounts import Association, Qos
from qyard.model.actions import Peek
from qyard.model.delivery import Staged
from qyard.model.destinations import Destination
from qyard.model.errors import QyardError
from qyard.model.indices import Ref
from qyard.model.site import Peer, Queue, Reservation, Slurm
from qyard.model.spec import Chunk, Data, JobSpec, Layout, Payload, Submission
from qyard.wire.framing import Unpacker, pack

EXCESSES = {}
_SPEC = JobSpec(name=b"job", directory=b"/")


def excess(bound, words):
    """The function is also given one more than the bound."""

    def add(attempt):
        EXCESSES[bound] = attempt, words

    return add


def _asking(bound, words, field, value=lambda n: n):
    excess(bound, words)(lambda rig, n, _: rig.submit(**{field: value(n)}))


def _carrying(bound, words, payload):
    @excess(bound, words)
    def submit(rig, n, _):
        admission.examine(rig.cluster, Submission(_SPEC, payload(n)), Caller(ADA, ""))


def _printing(bound, words, sizes=lambda _: (0,), upload=lambda _: b"u"):
    @excess(bound, words)
    def check(rig, n, _):
        spec = JobSpec(name=b"job", directory=b"/", data=Data(sizes(n), upload(n)))
        validation.check_device_job(Submission(spec, Payload(argv=(b"file",) * len(sizes(n)))))


def _editing(bound, words, edits):
    excess(bound, words)(lambda rig, n, _: Draft(rig.cluster.accounts, list(edits(n))))


def _refuse(rebuff):
    if rebuff:
        raise QyardError(rebuff.reason)


def _apart(n):
    return ",".join(str(2 * index) for index in range(n))


# A job

_asking("NAME_BYTES", "name is larger", "name", lambda n: b"x" * n)
_asking("PATH_BYTES", "path of the stdout", "stdout", lambda n: b"x" * n)
_asking("LABEL_BYTES", "comments and labels", "labels", lambda n: {"a": b"x" * n})
_asking("SPEC_BYTES", "description is larger", "excluded_nodes", lambda n: ("x" * n,))
_asking("STAGED_PATHS", "staged paths", "stage_in", lambda n: (Staged(b"a", "h", b"b"),) * n)
_asking("DEPENDENCIES", "dependencies", "dependencies", lambda n: after("afterok", 1) * n)
_asking("CPUS", "cpus must be", "cpus")
_asking("RANKS", "ranks must be", "ranks")
_asking("GPUS_PER_NODE", "number of GPUs", "gpus")
_asking("RETRIES", "retries must be", "retries")
_asking("PRIORITY", "priority must be", "priority")
_asking("SECONDS", "time limit must be", "time_limit")
_asking("EPOCH_SECONDS", "start after must be", "start_after")
_asking("SIZE_BYTES", "memory must be", "memory")
_asking("COPIES", "copies must be", "copies")
_asking("CHUNKS", "different chunks", "layout", lambda n: Layout((Chunk(),) * n))
_asking("ARRAY_TASKS", "at most 10,000,000 tasks", "array", lambda n: f"1-{n}")
_asking("ARRAY_INDEX", "array index", "array", str)
_asking("ARRAY_RANGES", "separate ranges", "array", _apart)
_carrying("SCRIPT_BYTES", "script is larger", lambda n: Payload(script=b"x" * n))
_carrying("ARGUMENT_BYTES", "command line is larger", lambda n: Payload(argv=(b"x" * n,)))
_carrying(
    "ENVIRONMENT_BYTES", "environment is", lambda n: Payload(script=b"x", environment=b"x" * n)
)
_carrying("PAYLOAD_BYTES", "and files is larger", lambda n: Payload(script=b"x", data=b"x" * n))
excess("COUNT", "outside the range")(lambda rig, n, _: units.parse_integer(str(n)))
excess("JOB_ID", "not a job id")(lambda rig, n, _: Ref(n))
excess("GIVEN_JOB_ID", "outside the range")(lambda rig, n, _: rig.configure("next_job_id", n))


@excess("ROWS_BYTES", "product of the array's separate ranges")
def _(rig, n, _):
    rig.submit(_apart(n // 60_000 + 1), labels={"a": b"x" * 60_000})


@excess("STEP_RANKS", "ranks must be")
def _(rig, n, _):
    spec = JobSpec(name=b"step", directory=b"/", ranks=n)
    steps.start_step(rig.cluster, Ref(rig.submit()), spec, Payload(argv=(b"true",)), True)


@excess("READERS_PER_USER", "reading 32 logs")
def _(rig, n, _):
    (task,) = rig.rows(rig.submit(stdout=b"/out", host="n1"))
    for number in range(n):
        peeking.peek(rig.cluster, task, Peek(f"reader{number}"))


@excess("CHUNK_BYTES", "text of one chunk")
def _(rig, n, _):
    Pieces(print).read_nodes("1" + ":a" * (n // 2))


# Devices and other clusters

_printing("DATA_FILES", "number of files", sizes=lambda n: (0,) * n)
_printing("DATA_BYTES", "data is larger", sizes=lambda n: (n,))
_printing("UPLOAD_NAME_BYTES", "name of the upload", upload=lambda n: b"x" * n)


@excess("DEVICES", "number of devices")
def _(rig, n, _):
    for number in range(n):
        device_setup.create(rig.cluster, f"d{number}", {"path": "/dev/null"})


@excess("DEVICE_BYTES", "description of the device")
def _(rig, n, _):
    device_setup.create(rig.cluster, "d", {"path": "/dev/null", "variables": {"A": "x" * n}})


@excess("PEERS", "number of peers")
def _(rig, n, _):
    for number in range(n):
        peers.add(rig.cluster, Peer(f"p{number}", b"pact"), {})


@excess("MAPPED_USERS", "mapped users")
def _(rig, n, _):
    peers.add(rig.cluster, Peer("p", b"pact"), {"users": {f"u{i}": "ada" for i in range(n)}})


@excess("DESTINATIONS", "number of destinations")
def _(rig, n, _):
    rig.queue("pipe", kind="pipe", destinations=tuple(f"q{i}" for i in range(n)))


@excess("HOPS", "more than 16 queues")
def _(rig, n, _):
    admission.next_queue(rig.cluster, "batch", tuple(f"q{i}@far" for i in range(n)))


def _sending(rows_of):
    here = World("here", "there").members["here"]
    _refuse(transfers.obstacle(here.cluster, rows_of(here), Destination("", "there")))


@excess("OFFER_BYTES", "too many separate ranges to be sent")
def _(rig, n, _):
    labels = {"a": b"x" * 60_000}
    _sending(lambda it: it.rows(it.submit(_apart(n // 60_000 + 1), labels=labels, hold=True)))


@excess("INLINE_DATA_BYTES", "at most 12M of data")
def _(rig, n, _):
    (task,) = rig.rows(rig.submit(hold=True))
    task.spec = JobSpec(name=b"job", directory=b"/", data=Data((n,), b"upload"))
    _sending(lambda _: [task])


@excess("OFFERS", "32 are offered")
def _(rig, n, _):
    """The others are not refused: they wait."""
    here = World("here", "there").members["here"]
    for _ in range(n):
        here.submit(queue=peers.queue_towards("there"))
    raise QyardError(f"{len(here.cluster.traffic.doubts)} are offered")


@excess("SLURMS", "number of Slurms")
def _(rig, n, _):
    for number in range(n):
        overflow_setup.put(rig.cluster, Slurm(f"s{number}"))


@excess("SLURM_ARRAY_TASKS", "100,000 tasks there")
def _(rig, n, _):
    overflow_setup.put(rig.cluster, Slurm("s", host="n1"))
    _refuse(overflow.obstacle(rig.cluster, rig.rows(rig.submit(f"1-{n}", hold=True)), "s"))


@excess("SLURM_JOBS", "1,000 jobs there already")
def _(rig, n, _):
    overflow_setup.put(rig.cluster, Slurm("s", host="n1"))
    rows = rig.rows(rig.submit(hold=True))
    overflow._desk(rig.cluster, "s", rows[0]).transfers.update(range(n - 1))
    _refuse(overflow.obstacle(rig.cluster, rows, "s"))


# Administration


def _accounts(n, **fields):
    return (PutAssociation(Association(f"a{i}", **fields)) for i in range(n))


def _nested(n):
    return (PutAssociation(Association(f"a{i}", parent=f"a{i - 1}" * (i > 0))) for i in range(n))


_editing("ACCOUNT_EDITS", "number of edits", lambda n: [*_accounts(1)] * n)
_editing("ASSOCIATIONS", "number of associations", _accounts)
_editing("ACCOUNT_DEPTH", "levels deep", _nested)
_editing("QOS", "number of QOS", lambda n: (PutQos(Qos(f"q{i}")) for i in range(n)))
_editing("ACCOUNT_LABEL_BYTES", "labels is larger", lambda n: _accounts(1, labels={"a": "x" * n}))
_editing("ACCOUNTS_BYTES", "all accounts", lambda n: _accounts(n // 4000, labels={"a": "x" * 4000}))
_editing("LIMIT", "the limit", lambda n: _accounts(1, limits={"running.jobs": n}))


@excess("SITE_EDITS", "queues and settings that change")
def _(rig, n, _):
    edits = accounts.SiteEdits(queues=[Queue(f"q{i}") for i in range(n)])
    accounts.amend(rig.cluster, Caller(ADA, "", runs_cluster=True), [], edits)


@excess("RESERVATIONS", "number of reservations")
def _(rig, n, _):
    made = [Reservation(f"r{i}", 2000 + i, 2001 + i, ("n1",), ("ada",)) for i in range(n)]
    rig.cluster.site.reservations |= {each.name: each for each in made[:-1]}
    reservations.create(rig.cluster, ADA, made[-1], 0)


excess("QUOTA_RULES", "at most 1,000 rules")(
    lambda rig, n, _: quotas.parse_rules("users * to slots=1\n" * n)
)


@excess("ENTRY_BYTES", "more than 60,000 bytes")
def _(rig, n, _):
    groups = tuple((1000 + i, f"{i:x>100}") for i in range(n // 100))
    users.portable(users.Entry("ada", 1000, 1000, "", "/", "/bin/sh", groups))


# Files and frames


@excess("POLICY_FILE_BYTES", "larger than the limit of 4M")
def _(rig, n, directory):
    with open(directory / "nodes", "wb") as file:
        file.truncate(n << 12)
    policy_files.read({"server_priv/nodes": file.name})


def _read_log(bound, directory, line, lines):
    """At a 256th of the limit, since a compressed log's size is known only by reading it."""
    (directory / "log").write_bytes(gzip.compress(line * (lines // 256 + 1)))
    with mock.patch.object(bounds, bound, getattr(bounds, bound) // 256):
        swf.read(f"{directory}/log")


@excess("LOG_LINES", "19,531 lines")
def _(rig, n, directory):
    _read_log("LOG_LINES", directory, b"\n", n)


@excess("LOG_BYTES", "lines and 4M")
def _(rig, n, directory):
    _read_log("LOG_BYTES", directory, b"#" * 1023 + b"\n", n // 1024)


@excess("IMPORTED_FILES", "files are read at once")
def _(rig, n, directory):
    for number in range(n):
        (directory / str(number)).touch()
    list(files.below([str(directory)]))


@excess("FRAME_BYTES", "frame is larger")
def _(rig, n, _):
    unpacker = Unpacker(bytes)
    unpacker.feed(pack(b"")[:4] + n.to_bytes(4))
    unpacker.pop()


@excess("FILTER_ANSWER_BYTES", "printed over 1,048,576 bytes")
def _(rig, n, _):
    argv = ["/usr/bin/head", "-c", str(n), "/dev/zero"]
    try:
        Hook("submit filter", argv, {}, answerer=argv[0], question=b"{}").finish(PATIENCE)
    except HookError as error:
        raise QyardError(str(error)) from None


# Limits that are kept beside their parsers


@excess("the file of an apply", "larger than the limit of 8M")
def _(*_):
    reader.read(b"#" * (reader.MOST_BYTES + 1), "site.yaml", None, (), [])


@excess("the name of an account", "its name cannot stand")
def _(*_):
    users.portable(users.Entry("x" * 121, 1000, 1000, "", "/", "/bin/sh", ()))


excess("hosts in a list", "65,536 hosts")(lambda *_: hostlist.expand("n[1-999][1-999][1-999]"))
excess("a host's name", "255 characters")(lambda *_: hostlist.expand("n" * 99_999 + "[1-65536]"))
excess("brackets in a name", "255 characters")(lambda *_: hostlist.expand("[1]" * 200_000))
excess("ranges that overlap", "may hold at most")(
    lambda *_: indices.parse_array("1-5000000,2-5000000")
)


# Below the limits, input whose cost could outgrow its length


def _read_policy(name, text, directory):
    (directory / "file").write_text(text)
    policy_files.read({name: f"{directory}/file"})


excess("colons", "names no job")(lambda *_: depend.parse("afterok" + ":" * 2_000_000))
excess("brackets", "Syntax error")(
    lambda *_: qmgr_language.parse("set server a=" + "[" * 1_000_000 + " '")
)


@excess("spaces", "not a whole number")
def _(rig, n, directory):
    _read_policy("server_priv/nodes", "n1" + " " * 2_000_000 + "a np=x", directory)


@excess("lines of many hosts", "more")
def _(rig, n, directory):
    _read_policy("server_priv/nodes", "n[1-9999]\n" * 100_000, directory)


@excess("groups that are missing", "no earlier line")
def _(rig, n, directory):
    lines = (f"user{i} 1 group{i} 1\n" for i in range(20_000))
    _read_policy("sched_priv/resource_group", "".join(lines), directory)


@excess("a list that claims two billion items", "malformed")
def _(*_):
    unpacker = Unpacker(list[int])
    unpacker.feed(pack(b"")[:4] + (5).to_bytes(4) + b"\xdd\x7f\xff\xff\xff")
    unpacker.pop()
