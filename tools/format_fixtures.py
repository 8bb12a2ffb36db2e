"""Writes this release's samples of each stored or sent format, and its public names.

Run it when a release is made. Those of earlier releases stay in tests/fixtures, and are all tested.
"""

import gzip
import importlib
import json
import pkgutil
import tempfile
from contextlib import closing
from enum import Enum
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect as info
from public_names import public_names

import qyard.wire
from qyard.engine import admission, attempts, progress
from qyard.engine.cluster import Cluster
from qyard.model.access import Caller
from qyard.model.account_edits import Amendment
from qyard.model.accounts import Accounts, Consumption
from qyard.model.changes import Changes, Site
from qyard.model.events import Event
from qyard.model.indices import Indices
from qyard.model.peering import Verdict
from qyard.model.reports import Report
from qyard.model.site import Machine
from qyard.model.spec import Condition, Dependency, JobSpec, Payload, Submission
from qyard.model.task import Outcome, Owner, State, Step, Task
from qyard.model.version import __version__
from qyard.node.record import Record
from qyard.store import charges, pieces
from qyard.store.payloads import take_apart
from qyard.store.writer import Intake, Store
from qyard.wire.framing import pack

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures"

STORED = (Task, Site, Accounts, Consumption, Amendment, Step, Event, Verdict, Payload, Record)
_MESSAGES_OF_THE_MODEL = ("qyard.model.reports", "qyard.model.peering")
_NOW = 1_800_000_000.0


def encoded_types() -> dict[str, Any]:
    """All that is stored or sent by itself. The rest is part of these."""
    modules = [f"qyard.wire.{each.name}" for each in pkgutil.iter_modules(qyard.wire.__path__)]
    found = {f"stored.{kind.__name__}": kind for kind in STORED}
    for module in (*modules, *_MESSAGES_OF_THE_MODEL):
        for name, kind in vars(importlib.import_module(module)).items():
            is_own = isinstance(kind, msgspec.StructMeta) and kind.__module__ == module
            if is_own and not name.startswith("_"):
                found[f"{module.removeprefix('qyard.')}.{name}"] = kind
    return found


def shapes() -> dict[str, Any]:
    """What the encoding of each depends on, as JSON."""
    structs: dict[str, Any] = {}
    roots = {name: _shape(info.type_info(kind), structs) for name, kind in encoded_types().items()}
    plain: dict[str, Any] = json.loads(json.dumps({"roots": roots, "structs": structs}))
    return plain


def _shape(kind: Any, structs: dict[str, Any]) -> Any:
    match kind:
        case info.StructType() | info.NamedTupleType():
            name = f"{kind.cls.__module__}.{kind.cls.__name__}"
            if name not in structs:
                structs[name] = {
                    "tag": getattr(kind, "tag", None),
                    "by_position": getattr(kind, "array_like", True),
                }
                structs[name]["fields"] = {
                    field.encode_name: [_shape(field.type, structs), _default(field)]
                    for field in kind.fields
                }
            return ["struct", name]
        case info.UnionType():
            members = [_shape(each, structs) for each in kind.types]
            words = [word for each in members if each[0] == "choice" for word in each[1:]]
            others = [each for each in members if each[0] != "choice"]
            return ["union", *others, *([["choice", *words]] if words else [])]
        case info.EnumType():
            return ["choice", *(each.value for each in kind.cls)]
        case info.LiteralType():
            return ["choice", *kind.values]
        case info.CollectionType():
            return ["list", _shape(kind.item_type, structs)]
        case info.TupleType():
            return ["tuple", *(_shape(each, structs) for each in kind.item_types)]
        case info.DictType():
            return ["map", _shape(kind.key_type, structs), _shape(kind.value_type, structs)]
    return [type(kind).__name__.removesuffix("Type").lower()]


def _default(field: Any) -> str:
    """An encoding leaves defaults out, so they are part of it."""
    if field.required:
        return "required"
    value = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    if isinstance(value, msgspec.Struct):
        return "a struct"
    return msgspec.json.encode(value, order="deterministic").decode()


_SCALARS: dict[type, object] = {
    info.BoolType: True,
    info.IntType: 7,
    info.FloatType: 1.5,
    info.StrType: "téxt",
    info.BytesType: b"\xff\0",
    info.AnyType: "any",
}


def sample(kind: Any, depth: int = 0) -> Any:
    """A value with every field set, down to a depth at which defaults take over."""
    match kind:
        case info.StructType() | info.NamedTupleType():
            fields = (each for each in kind.fields if each.required or depth < 2)
            return kind.cls(**{each.name: sample(each.type, depth + 1) for each in fields})
        case info.UnionType():
            return sample(next(t for t in kind.types if not isinstance(t, info.NoneType)), depth)
        case info.EnumType():
            members: list[Enum] = list(kind.cls)
            return members[-1]
        case info.LiteralType():
            return kind.values[-1]
        case info.CollectionType():
            return (sample(kind.item_type, depth),)
        case info.TupleType():
            return tuple(sample(each, depth) for each in kind.item_types)
        case info.DictType():
            return {sample(kind.key_type, depth): sample(kind.value_type, depth)}
    return _SCALARS[type(kind)]


def _make_store(path: str) -> Task:
    """Jobs in many states, as the engine leaves them. Returns one that runs."""
    ada = Owner("qyard", "ada", 1000, 1000)
    with closing(Store(path)) as store:
        cluster = Cluster(store.load(), store, _NOW)

        def turn(intake: Intake | None = None) -> None:
            progress.advance(cluster)
            store.commit(cluster.take()[0], intake or Intake(), cluster.now)
            cluster.now += 60

        def submit(name: bytes, spec: dict[str, Any], **more: Any) -> int:
            payload = Payload(script=b"#!/bin/sh\necho " + name, environment=b"LANG=C\0")
            wanted = Submission(JobSpec(name=name, directory=b"/home/ada", **spec), payload, **more)
            examined, intake = admission.examine(cluster, wanted, Caller(ada, "n1")), Intake()
            job = admission.accept(
                cluster, ada, examined, take_apart(payload, intake.blobs), ""
            ).job
            intake.retry_keys[name] = [job]
            turn(intake)
            return job

        def end(job: int, state: State, code: int) -> None:
            report = Report(
                cluster.jobs[job][0].attempt_id, outcome=Outcome(state, cluster.now, code)
            )
            attempts.reported(cluster, "n1", report)
            turn()

        attempts.node_connected(cluster, Machine("n1", 2, 8 << 30, "boot"), [])
        end(submit(b"completed", {}), State.COMPLETED, 0)
        retried = submit(b"retried \xff", {"retries": 1})
        end(retried, State.FAILED, 3)
        end(retried, State.FAILED, 3)
        running = submit(b"running", {"time_limit": 86400})
        end(submit(b"array", {}, array=(Indices(1, 100),)), State.COMPLETED, 0)
        submit(b"held", {}, holds=("user",))
        submit(b"waiting", {"dependencies": (Dependency(Condition.OK, running),)})

        step, amendment, verdict = (sample(info.type_info(t)) for t in (Step, Amendment, Verdict))
        rest = Changes(
            steps=[msgspec.structs.replace(step, task=1)],
            accounts=cluster.accounts,
            amendments=[amendment],
            verdicts={"far 7 1.5": verdict},
            guests={("far", 7): 1},
        )
        store.commit(rest, Intake(), cluster.now)
        totals = charges.keep_totals(store.ended_rows(1, None, False))
        store.write(lambda: [totals, pieces.put((1000, b"upload"), 0, b"data", _NOW)])
        return cluster.jobs[running][0]


def write(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)

    def keep(name: str, data: bytes) -> None:
        (directory / f"{name}.gz").write_bytes(gzip.compress(data, mtime=0))

    with tempfile.TemporaryDirectory() as aside:
        task = _make_store(f"{aside}/qyard.db")
        keep("store.db", Path(aside, "qyard.db").read_bytes())
    record = Record(["/sys/fs/cgroup/qyard-1"], Report(task.attempt_id, pid=4242), task=task)
    (directory / "record").write_bytes(pack(record))
    frames = {name: pack(sample(info.type_info(kind))) for name, kind in encoded_types().items()}
    keep("frames.msgpack", msgspec.msgpack.encode(frames))
    keep("shapes.json", json.dumps(shapes()).encode())
    keep("names.txt", "\n".join(sorted(public_names())).encode())


if __name__ == "__main__":
    write(FIXTURES / __version__)
