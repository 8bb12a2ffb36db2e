"""Repeating each part of each sample, to find one whose cost grows faster than its length."""

import re
import time
from itertools import pairwise

_SHORT, _LONG = 4_000, 64_000
_NOTICEABLE_SECONDS = 0.05


def _cost(target, directory, before, part, after, size):
    data = before + part * (size // len(part)) + after
    began = time.process_time()
    target.accepts(data, directory)
    return time.process_time() - began


def _cuts(sample):
    """Each token, each pair of them, each word and each line, with the rest and without."""
    spans = [match.span() for match in re.finditer(rb"\w+|\W", sample)]
    spans += [(first[0], second[1]) for first, second in pairwise(spans.copy())]
    spans += (m.span() for p in (rb"\S+\s", rb".*\n") for m in re.finditer(p, sample))
    for part, start in {sample[start:end]: start for start, end in spans}.items():
        yield sample[:start], part, sample[start:]
        if len(part) == 1 and not part.isalnum():
            yield sample[:start], part, b"x"


def outgrowing(target, directory):
    told = set()
    for sample in target.samples:
        for before, part, after in _cuts(sample):
            if part in told:
                continue
            cost = _cost(target, directory, before, part, after, _LONG)
            if cost > _NOTICEABLE_SECONDS:
                short = _cost(target, directory, before, part, after, _SHORT)
                if cost > 4 * short * _LONG / _SHORT:
                    told.add(part)
                    yield f"{part!r} after {before[-20:]!r}: {short:.3f} s, then {cost:.2f} s"
