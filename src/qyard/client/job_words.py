"""The words with which people describe a job, on a command line or in Python."""

import os
import re
from collections.abc import Callable
from typing import Any

from qyard.model.delivery import Staged, split_host
from qyard.model.errors import QyardError
from qyard.model.spec import Condition, Dependency, WarningSignal
from qyard.model.text import printable, quoted
from qyard.model.units import parse_duration, parse_integer, parse_signal


def parse_resources(text: str) -> list[tuple[str, int]]:
    pairs = (part.partition("=") for part in text.split(","))
    return [(printable(name), parse_integer(count) if given else 1) for name, given, count in pairs]


def parse_ceilings(text: str) -> list[tuple[str, int | None]]:
    from qyard.model import ceilings

    return ceilings.parse(text)


def parse_gpus(text: str) -> tuple[str, float]:
    """The type, and how many."""
    kind, _, amount = text.strip().lower().rpartition(":")
    if not kind and re.fullmatch(r"[0-9]*[a-z][\w.-]*", amount, re.ASCII):
        return ("", 0) if amount == "none" else (amount, 1)
    if share := re.fullmatch(r"([0-9]{1,3})/([1-9][0-9]{0,2})", amount):
        amount = f"{int(share[1]) * 1000 // int(share[2]) / 1000:g}"
    if not re.fullmatch(r"[0-9]{1,3}(\.0*)?|0?\.[0-9]{1,3}", amount):
        raise QyardError(f"{quoted(text)} is not GPUs such as 2, a100:2, or a part of one: 0.25")
    return printable(kind), float(amount)


def parse_features(text: str) -> list[tuple[str, ...]]:
    groups = (group.split("|") for group in printable(text).split(",") if text.lower() != "none")
    found = [tuple(map(str.strip, group)) for group in groups]
    if not all(map(all, found)):
        raise QyardError(f"{quoted(text)} is not a list of features such as avx512,intel|amd")
    return found


def parse_hosts(text: str) -> list[str]:
    """`all` and `none` both lift a restriction."""
    from qyard.formats import hostlist

    return [] if text.lower() in ("all", "none") else hostlist.expand(printable(text))


def parse_dependencies(condition: Condition, text: str) -> list[Dependency]:
    found = []
    for word in re.split(r"[,:\s]+", text.strip()):
        match = re.fullmatch(r"([0-9]{1,15})(?:_([0-9]{1,10}))?", word)
        if not match:
            raise QyardError(f"{quoted(word)} is not a job id such as 12 or 12_3")
        found.append(Dependency(condition, int(match[1]), int(match[2]) if match[2] else None))
    return found


def parse_warning(text: str) -> WarningSignal:
    name, given, before = text.partition("@")
    return WarningSignal(parse_signal(name), parse_duration(before) if given else 60)


def parse_factor(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,9})?x?", text):
        raise QyardError(f"{quoted(text)} is not a factor such as 2 or 1.5")
    return float(text.removesuffix("x"))


def parse_mail_events(text: str) -> list[str]:
    meanings = {"all": ["start", "end", "fail"], "begin": ["start"], "none": []}
    events = [event for word in text.lower().split(",") for event in meanings.get(word, [word])]
    if unknown := set(events) - set(meanings["all"]):
        raise QyardError(f"{quoted(min(unknown))} is not start, end, fail, all or none")
    return events


def parse_stage_in(text: str) -> list[Staged]:
    source, _, local = os.fsencode(text).partition(b"=")
    host, remote = split_host(source)
    return [Staged(local or _namesake(remote), host, remote)]


def parse_stage_out(text: str) -> list[Staged]:
    local, _, target = os.fsencode(text).partition(b"=")
    return [Staged(local, *split_host(target or _namesake(local)))]


def _namesake(path: bytes) -> bytes:
    """The same place below the job's directory, or else the same name in it."""
    path = os.path.normpath(path)
    folder, name = os.path.split(os.path.basename(path) if path.startswith((b"/", b"..")) else path)
    return os.path.join(folder or b".", b"" if re.search(rb"[*?[]", name) else name)


def limit_of(parse: Callable[[str], int]) -> Callable[[str], int]:
    return lambda text: 0 if text.lower() in ("none", "unlimited") else parse(text)


def settled(changes: dict[str, Any]) -> dict[str, Any]:
    """From parsed options to fields of `JobSpec`, but for those that `job_shape` turns."""
    if changes.pop("singleton", False):
        changes.setdefault("dependencies", []).append(Dependency(Condition.SINGLETON))
    if "ceilings" in changes:
        from qyard.model import ceilings

        changes |= ceilings.spec_changes(dict(changes.pop("ceilings")))
    if "comment" in changes:
        changes["labels"] = {"comment": changes.pop("comment")}
    for kind in changes.keys() & {"stdout", "stderr", "report"}:
        host, changes[kind] = split_host(changes[kind])
        changes.setdefault("output_hosts", {})[kind] = host or None
    if modes := [mode for mode in ("keep", "direct") if changes.pop(f"{mode}_output", False)]:
        if len(modes) > 1:
            raise QyardError("give either --keep-output or --direct-output")
        changes["output_modes"] = dict.fromkeys(("stdout", "stderr"), modes[0])
    if "gpus" in changes:
        changes["gpu_type"], changes["gpus"] = changes["gpus"]
    if "resources" in changes:
        changes["resources"] = dict(changes["resources"])
    return {
        field: tuple(value) if isinstance(value, list) else value
        for field, value in changes.items()
    }
