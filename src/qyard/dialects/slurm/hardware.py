"""Features and GPUs, as Slurm's options spell them and as its listings show them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from qyard.dialects.slurm import values
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.spec import Features
from qyard.model.text import quoted
from qyard.model.units import parse_integer

PARTS_OF_A_GPU = {"gpu": 1, "shard": 8, "mps": 100}

_MOST_TERMS = 200


class Gpus(NamedTuple):
    amount: float = 0
    type: str = ""


def constraint(text: str) -> Features:
    """`a&(b|c)`. As in Slurm, `&` and `|` are taken from left to right."""
    if set(text) & set("[]*"):
        raise QyardError(f"counts and brackets are not supported in {quoted(text)}: use & and |")
    words: list[str] = re.findall(r"[&,|()]|[^&,|()\s]+", text)
    if len(words) > _MOST_TERMS:
        raise QyardError(f"a constraint may have at most {_MOST_TERMS} names and signs")
    try:
        rest = iter([*words, ")"])
        found = _expression(rest) if words else ()
        if words and list(rest):
            raise ValueError
    except (ValueError, StopIteration):
        raise QyardError(f"{quoted(text)} is not a constraint such as intel&(ib|opa)") from None
    return found


def _expression(words: Iterator[str]) -> Features:
    """Up to its closing parenthesis."""
    found = _operand(words)
    while (sign := next(words)) != ")":
        if sign not in ("&", ",", "|"):
            raise ValueError
        other = _operand(words)
        if sign == "|":
            found = tuple(tuple(dict.fromkeys(a + b)) for a in found for b in other)
        else:
            found += other
        if len(found := tuple(dict.fromkeys(found))) > _MOST_TERMS:
            raise QyardError("the constraint has too many alternatives")
    return found


def _operand(words: Iterator[str]) -> Features:
    if (word := next(words)) in ("&", ",", "|", ")"):
        raise ValueError
    return _expression(words) if word == "(" else ((word,),)


def show_constraint(features: Features) -> str:
    form = "({})" if len(features) > 1 else "{}"
    return "&".join(form.format("|".join(any)) if any[1:] else "".join(any) for any in features)


def gpus(text: str) -> Gpus:
    """`[TYPE:]N`."""
    if "," in text:
        raise QyardError("a job can ask for only one type of GPU")
    kind, _, count = text.strip().rpartition(":")
    amount = parse_integer(count or "0", 0, bounds.CPUS)
    return Gpus(amount, kind.lower() if amount else "")


def gres(text: str) -> tuple[Gpus, dict[str, int]]:
    """The GPUs of a node, and the counted resources."""
    counted = values.counted_resources(re.sub(r"(?i)\bgres[:/]", "", text))
    devices = [name for name in counted if name.lower().partition(":")[0] in PARTS_OF_A_GPU]
    if len(devices) > 1:
        raise QyardError("a job can ask for only one type of GPU")
    if not devices:
        return Gpus(), counted
    unit, _, kind = devices[0].lower().partition(":")
    count, parts = counted.pop(devices[0]), PARTS_OF_A_GPU[unit]
    if count > parts > 1:
        raise QyardError(f"a GPU has {parts} of {unit}: ask for more as gpu:N")
    return Gpus(count / parts, kind), counted


def show_gres(amount: float, kind: str) -> str:
    """Empty for none."""
    unit = "gpu" if not amount % 1 else "mps" if amount * PARTS_OF_A_GPU["shard"] % 1 else "shard"
    count = round(amount * PARTS_OF_A_GPU[unit])
    return f"{unit}:{kind}{':' * bool(kind)}{count}" if amount else ""


def show_devices(types: Iterable[str]) -> str:
    """Such as `gpu:a100:2,gpu:t4:1`."""
    return ",".join(
        show_gres(n, "" if kind == "gpu" else kind) for kind, n in Counter(types).items()
    )


def show_tres(amount: float) -> str:
    """To end a list of TRES with."""
    return ",gres/" + show_gres(amount, "").replace(":", "=") if amount else ""
