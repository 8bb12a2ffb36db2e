"""Queues whose names say when their jobs may start, as in PBS."""

from typing import Literal

from msgspec.structs import replace

from qyard.model.changes import Site
from qyard.model.settings import Settings, resolve


def period_by_name(
    name: str, settings: Settings
) -> Literal["any", "prime", "nonprime", "dedicated"]:
    def has(prefix: str) -> bool:
        return bool(prefix) and name.startswith(prefix)

    if has(settings.dedicated_prefix):
        return "dedicated"
    if has(settings.primetime_prefix):
        return "prime"
    return "nonprime" if has(settings.nonprimetime_prefix) else "any"


def follow_prefixes(site: Site, before: Settings) -> None:
    """After a change of settings. A period that somebody chose for a queue stays."""
    after = resolve(site.assignments)
    for name, queue in site.queues.items():
        if queue.period == period_by_name(name, before) != period_by_name(name, after):
            site.queues[name] = replace(queue, period=period_by_name(name, after))
