"""Slurm's names for the limits and other settings of associations and QOS."""

from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from qyard.formats.slurm_time import time_limit
from qyard.model import bounds
from qyard.model.access import Role
from qyard.model.accounts import Association, Qos
from qyard.model.errors import QyardError
from qyard.model.limits import CPUS, GPUS, JOBS, MEMORY, NODES, TIME, TIMED, Kind, Limits
from qyard.model.spec import DEFAULT_QOS
from qyard.model.text import check_identifier, quoted
from qyard.model.units import exact_size, parse_integer, parse_size

Record = TypeVar("Record", Association, Qos)
Changes = dict[str, Any]
"""As in `model.account_edits`."""


class Limit(NamedTuple):
    kind: Kind
    measure: str = ""
    """Empty for a list such as `cpu=4,mem=2G`."""


LIMITS = {
    "GrpJobs": Limit(Kind.RUNNING, JOBS),
    "GrpJobsAccrue": Limit(Kind.AGEING, JOBS),
    "GrpSubmitJobs": Limit(Kind.QUEUED, JOBS),
    "GrpTRES": Limit(Kind.RUNNING),
    "GrpTRESMins": Limit(Kind.USED),
    "GrpTRESRunMins": Limit(Kind.PROMISED),
    "GrpWall": Limit(Kind.USED, TIME),
    "MaxJobs": Limit(Kind.USER_RUNNING, JOBS),
    "MaxJobsAccrue": Limit(Kind.USER_AGEING, JOBS),
    "MaxSubmitJobs": Limit(Kind.USER_QUEUED, JOBS),
    "MaxTRES": Limit(Kind.JOB),
    "MaxTRESPerNode": Limit(Kind.JOB_NODE),
    "MaxTRESMins": Limit(Kind.JOB_PROMISED),
    "MaxTRESPerUser": Limit(Kind.USER_RUNNING),
    "MaxWall": Limit(Kind.JOB, TIME),
}
"""Each of our limits is under exactly one of these."""

SPELLINGS = LIMITS | {
    "GrpSubmit": LIMITS["GrpSubmitJobs"],
    "GrpCPUs": Limit(Kind.RUNNING, CPUS),
    "GrpMem": Limit(Kind.RUNNING, MEMORY),
    "GrpMemory": Limit(Kind.RUNNING, MEMORY),
    "GrpNodes": Limit(Kind.RUNNING, NODES),
    "GrpCPUMins": Limit(Kind.USED, CPUS),
    "GrpCPURunMins": Limit(Kind.PROMISED, CPUS),
    **dict.fromkeys(("MaxJobsPerUser", "MaxJobsPU"), LIMITS["MaxJobs"]),
    **dict.fromkeys(("MaxJobsAccruePerUser", "MaxJobsAccruePU"), LIMITS["MaxJobsAccrue"]),
    **dict.fromkeys(
        ("MaxSubmit", "MaxSubmitJobsPerUser", "MaxSubmitJobsPU", "MaxSubmitPU"),
        LIMITS["MaxSubmitJobs"],
    ),
    "MaxTRESPerJob": LIMITS["MaxTRES"],
    "MaxTRESMinsPerJob": LIMITS["MaxTRESMins"],
    "MaxTRESPU": LIMITS["MaxTRESPerUser"],
    "MaxWallDurationPerJob": LIMITS["MaxWall"],
    **dict.fromkeys(("MaxCPUs", "MaxCPUsPerJob"), Limit(Kind.JOB, CPUS)),
    **dict.fromkeys(("MaxNodes", "MaxNodesPerJob"), Limit(Kind.JOB, NODES)),
    **dict.fromkeys(("MaxCPUMins", "MaxCPUMinsPerJob"), Limit(Kind.JOB_PROMISED, CPUS)),
    "MaxCPUsPerUser": Limit(Kind.USER_RUNNING, CPUS),
    "MaxNodesPerUser": Limit(Kind.USER_RUNNING, NODES),
}

_LABELS = ("Description", "Organization", "Comment")
ASSOCIATION_KEYS = (
    *SPELLINGS,
    *("Fairshare", "Shares", "Share", "Priority", "QOS", "QosLevel", "DefaultQOS"),
    *_LABELS,
)
QOS_KEYS = (*SPELLINGS, "Priority", "Flags", "Description")
UNSUPPORTED = {
    "MaxTRESRunMins": "set GrpTRESRunMins on each user",
    "MinPrioThresh": "any job that is first in line may have nodes kept for it",
    "Flags": "an account has none",
    **dict.fromkeys(
        ("MaxTRESPerAccount", "MaxTRESPA", "MaxJobsPerAccount", "MaxJobsPA", "MaxSubmitPA"),
        "set a Grp limit on the account",
    ),
    "MaxSubmitJobsPerAccount": "set GrpSubmitJobs on the account",
    **dict.fromkeys(("MinTRES", "MinTRESPerJob"), "no job is too small"),
    **dict.fromkeys(("Preempt", "PreemptMode", "GraceTime"), "queues preempt, not QOS"),
    **dict.fromkeys(("UsageFactor", "UsageThreshold"), "all usage counts alike"),
    **dict.fromkeys(("WCKeys", "DefaultWCKey"), "there are no wckeys"),
}

ROLES = {Role.USER: "None", Role.OPERATOR: "Operator", Role.MANAGER: "Administrator"}
TRES = {CPUS: "cpu", MEMORY: "mem", NODES: "node", GPUS: "gres/gpu"}

_CLEARED = ("-1", "unlimited", "infinite")


def usual_key(key: str, keys: Collection[str]) -> str:
    """In any letter case."""
    by_lower = {each.lower(): each for each in (*UNSUPPORTED, *keys)}
    if (found := by_lower.get(key.lower())) is None:
        nearest = get_close_matches(key[:100].lower(), [each.lower() for each in keys], n=1)
        raise QyardError(
            f"there is no limit or setting {quoted(key)}"
            + "".join(f" (did you mean {by_lower[each]}?)" for each in nearest)
        )
    if found not in keys:
        raise QyardError(f"{found} is not supported: {UNSUPPORTED[found]}")
    return found


def role(text: str) -> Role:
    for each, name in ROLES.items():
        if text and name.lower().startswith(text.lower()):
            return each
    raise QyardError(f"{quoted(text)} is not an AdminLevel: use None, Operator or Admin")


def measure_of(tres: str) -> str:
    for measure, name in TRES.items():
        if tres.lower() == name:
            return measure
    family, _, name = tres.partition("/")
    if family.lower() not in ("license", "gres") or ":" in name or name in (*TRES, JOBS, TIME):
        choices = f"{', '.join(TRES.values())} or license/NAME"
        raise QyardError(f"{quoted(tres)} is not a TRES that is counted here: use {choices}")
    check_identifier("resource", name)
    return name


def tres_name(measure: str) -> str:
    return TRES.get(measure, f"license/{measure}")


def read_limit(limit: Limit, text: str) -> dict[str, int | None]:
    """None clears a limit."""
    if limit.measure:
        return {f"{limit.kind}.{limit.measure}": _cap(limit, text.strip())}
    caps: dict[str, int | None] = {}
    for item in text.split(","):
        name, equals, value = item.strip().partition("=")
        if not equals:
            raise QyardError(f"{quoted(text)} is not a list such as cpu=4,mem=2G or cpu=-1")
        caps |= read_limit(Limit(limit.kind, measure_of(name.strip())), value)
    return caps


def _cap(limit: Limit, text: str) -> int | None:
    if text.lower() in _CLEARED:
        return None
    if limit.measure == TIME:
        return time_limit(text)
    amount = parse_size(text, bounds.MIB) if limit.measure == MEMORY else parse_integer(text)
    return amount * 60 if limit.kind in TIMED else amount


def limit_text(limits: Limits, limit: Limit, show_time: Callable[[int], str]) -> str:
    """Empty where it is not set."""
    prefix = f"{limit.kind}."
    caps = {
        name.removeprefix(prefix): cap for name, cap in limits.items() if name.startswith(prefix)
    }
    if limit.measure == TIME:
        return show_time(caps[TIME]) if TIME in caps else ""
    scale = 60 if limit.kind in TIMED else 1
    if limit.measure:
        scale *= bounds.MIB if limit.measure == MEMORY else 1
        return str(caps[limit.measure] // scale) if limit.measure in caps else ""
    amounts = {each: cap // scale for each, cap in caps.items() if each not in (JOBS, TIME)}
    return ",".join(
        f"{tres_name(each)}={exact_size(amounts[each]) if each == MEMORY else amounts[each]}"
        for each in sorted(amounts, key=lambda each: (each not in TRES or each == GPUS, each))
    )


def association_changes(
    settings: Mapping[str, str], qos: Collection[str] = (DEFAULT_QOS,)
) -> Changes:
    """`QOS+`, `QOS-` and signs before names add to and take from `qos`."""
    changes: Changes = {}
    for given, text in settings.items():
        key, sign = _signed(given, ASSOCIATION_KEYS)
        cleared = text.strip().lower() in _CLEARED
        if key in ("Fairshare", "Shares", "Share"):
            if text.lower() == "parent":
                raise QyardError(f"{key}=parent is not supported: give a number")
            changes["shares"] = 1 if cleared else parse_integer(text, 0, bounds.PRIORITY)
        elif key == "Priority":
            changes["priority"] = None if cleared else parse_integer(text, 0, bounds.PRIORITY)
        elif key in ("QOS", "QosLevel"):
            qos = changes["qos"] = () if cleared else _qos_list(text, sign, qos)
        elif key == "DefaultQOS":
            changes["default_qos"] = "" if cleared else text
        else:
            _limit_or_label(changes, key, text)
    return changes


def qos_changes(settings: Mapping[str, str]) -> Changes:
    changes: Changes = {}
    for given, text in settings.items():
        key, sign = _signed(given, QOS_KEYS)
        if key == "Priority":
            changes["priority"] = max(parse_integer(text, -1, bounds.PRIORITY), 0)
        elif key == "Flags":
            if text.lower() not in ("denyonlimit", "", "-1"):
                raise QyardError(f"the only flag of a QOS is DenyOnLimit, not {quoted(text)}")
            changes["deny_on_limit"] = text.lower() == "denyonlimit" and sign != "-"
        else:
            _limit_or_label(changes, key, text)
    return changes


def _signed(given: str, keys: Collection[str]) -> tuple[str, str]:
    name = given.rstrip("+-")
    key, sign = usual_key(name, keys), given[len(name) :]
    if sign and (len(sign) > 1 or key not in ("QOS", "QosLevel", "Flags")):
        raise QyardError(f"{key} takes '=', not '{sign}='")
    return key, sign


def _limit_or_label(changes: Changes, key: str, text: str) -> None:
    if key in _LABELS:
        changes.setdefault("labels", {})[key.lower()] = text or None
    else:
        changes.setdefault("limits", {}).update(read_limit(SPELLINGS[key], text))


def _qos_list(text: str, sign: str, before: Collection[str]) -> tuple[str, ...]:
    words = [sign + word for word in text.replace(",", " ").split()]
    names = {word for word in words if word[0] not in "+-"} or set(before if words else ())
    names |= {word[1:] for word in words if word[0] == "+"}
    names -= {word[1:] for word in words if word[0] == "-"}
    if words and not names:
        raise QyardError("an association needs at least one QOS; QOS='' inherits the parent's")
    return tuple(sorted(names))


def changed(record: Record, changes: Changes) -> Record:
    merged = {
        field: {
            name: value
            for name, value in (getattr(record, field) | changes.get(field, {})).items()
            if value is not None
        }
        for field in ("limits", "labels")
    }
    return replace(record, **(changes | merged))
