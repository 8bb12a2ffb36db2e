"""What scontrol does to nodes and partitions."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from qyard.command.context import Context
from qyard.dialects.slurm import values
from qyard.dialects.slurm.frontend import Failure
from qyard.dialects.slurm.nodes import PREEMPT_MODES
from qyard.dialects.slurm.rejections import WORDS
from qyard.formats import hostlist, slurm_time
from qyard.model.errors import Cause, QyardError
from qyard.model.setting_values import parse_names
from qyard.model.text import printable, quoted
from qyard.model.units import parse_flag, parse_integer

_FEATURE_KEYS = ("AvailableFeatures", "ActiveFeatures", "Features")
NODE_KEYS = ("State", "Reason", "Gres", *_FEATURE_KEYS)

_UNLIMITED = ("UNLIMITED", "INFINITE", "NONE")
_DRAINS = {"DRAIN": True, "DOWN": True, "RESUME": False, "UNDRAIN": False, "IDLE": False}
_AVAILABILITY = {
    "UP": (True, True),
    "DOWN": (True, False),
    "DRAIN": (False, True),
    "INACTIVE": (False, False),
}


@contextmanager
def refusing(opening: str, own_words: dict[Cause, str] | None = None) -> Iterator[None]:
    try:
        yield
    except Failure:
        raise
    except QyardError as error:
        words = (WORDS | {Cause.DENIED: "Invalid user id"} | (own_words or {})).get(error.cause)
        line = f"{opening}: {words or error}"
        raise Failure(line, bare=True, hint=str(error) if words else "", quiet=True) from None


def update_nodes(names: str, settings: Mapping[str, str], context: Context) -> int:
    state, note = settings.get("State", "").upper(), settings.get("Reason")
    if state and state not in _DRAINS:
        raise Failure(hint=f"the state {quoted(state)} is not one of {', '.join(_DRAINS)}")
    drained = _DRAINS.get(state)
    if drained and not note:
        line = "You must specify a reason when DOWNING or DRAINING a node. Request denied"
        raise Failure(line, bare=True)
    if state == "DOWN":
        context.advise(["the node is only drained: its running jobs go on"])
    note = "" if drained is False else note and printable(note)
    with refusing("slurm_update error"):
        everything = names.upper() == "ALL"
        known = [node.name for node in context.client.status().nodes] if everything else []
        for name in known or hostlist.expand(printable(names)):
            context.client.edit_node(name, drained=drained, note=note)
            for key in settings.keys() & _FEATURE_KEYS:
                context.client.configure("features", printable(settings[key]) or None, name)
            if "Gres" in settings:
                context.client.configure("gpus", _devices(settings["Gres"]), name)
    return 0


def _devices(text: str) -> str | None:
    """The setting `gpus`. Without it, they are detected."""
    items = [item.partition(":") for item in printable(text).lower().split(",") if item]
    if any(name != "gpu" for name, _, _ in items):
        raise QyardError(f"{quoted(text)} is not a list of GPUs such as gpu:a100:2,gpu:t4:1")
    return ",".join(rest or "1" for _, _, rest in items) or None


def _availability(text: str) -> dict[str, Any]:
    if text.upper() not in _AVAILABILITY:
        raise QyardError(f"the state {quoted(text)} is not one of {', '.join(_AVAILABILITY)}")
    return dict(zip(("enabled", "started"), _AVAILABILITY[text.upper()], strict=True))


def _preemption(text: str) -> dict[str, Any]:
    ours = {shown: mode for mode, shown in PREEMPT_MODES.items()}
    if (mode := ours.get(text.upper().replace("GANG", "").strip(","))) is None:
        raise QyardError(f"the PreemptMode {quoted(text)} is not one of {', '.join(ours)}")
    return {"preempt": mode}


def _limit(field: str, parse: Callable[[str], int]) -> Callable[[str], dict[str, Any]]:
    return lambda text: {field: 0 if text.upper() in _UNLIMITED else parse(text)}


def _slots(text: str) -> dict[str, Any]:
    return {"slots": {"*": None if text.upper() in _UNLIMITED else values.count(text)}}


PARTITION_KEYS: dict[str, Callable[[str], dict[str, Any]]] = {
    "State": _availability,
    "Default": lambda text: {"default": parse_flag(text)},
    "Nodes": lambda text: {
        "nodes": [] if text.upper() == "ALL" else hostlist.expand(printable(text))
    },
    "AllowGroups": lambda text: {"groups": () if text.upper() == "ALL" else parse_names(text)},
    "PriorityTier": lambda text: {"priority": parse_integer(text, 0, 65535) - 1},
    "PreemptMode": _preemption,
    "MaxNodes": _limit("max_nodes", values.count),
    "MaxTime": _limit("max_time", slurm_time.time_limit),
    "DefaultTime": _limit("default_time", slurm_time.time_limit),
    "MaxCPUsPerNode": _slots,
    "MaxMemPerNode": _limit("max_memory", values.memory),
    "DefMemPerNode": _limit("default_memory", values.memory),
}


def set_partition(name: str, settings: Mapping[str, str], context: Context, *, new: bool) -> int:
    client, name = context.client, printable(name)
    with refusing("Error creating the partition" if new else "slurm_update error"):
        changes = {
            f: v for key, text in settings.items() for f, v in PARTITION_KEYS[key](text).items()
        }
        default = changes.pop("default", None)
        if default is False and client.status().settings.default_queue == name:
            raise QyardError("one partition must be the default: give Default=YES to another")
        (client.create_queue if new else client.edit_queue)(name, changes)
        if default:
            client.configure("default_queue", name)
    return 0
