"""`sched_config`: `KEY: VALUE [prime|non_prime|all]`."""

import re
from math import log

from qyard.formats.policy_files.lines import Reading
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.setting_values import one_of, period
from qyard.model.text import quoted, suggestion
from qyard.model.units import parse_flag

_LINE = re.compile(r"""(\w+)\s*(:?)\s*("[^"]*"|'[^']*'|[^"'\s]+)(?:\s+(\S+))?""")
_PERIODS = {"all": (0, 1), "prime": (0,), "non_prime": (1,), "nonprime": (1,), "none": ()}

_SORTS = {
    **{f"{word}_first": "time" for word in ("shortest_job", "short_walltime")},
    **{f"{word}_first": "-time" for word in ("longest_job", "large_walltime")},
    **{f"{word}_size_first": "size" for word in ("smallest", "small")},
    **{f"{word}_size_first": "-size" for word in ("largest", "large")},
    "smallest_memory_first": "memory",
    "largest_memory_first": "-memory",
    "low_priority_first": "priority",
    "high_priority_first": "-priority",
    "fair_share": "fair_share",
    "no_sort": "submitted",
}
_SORT_RESOURCES = {
    "size": "size",
    "ncpus": "cpus",
    "mem": "memory",
    "walltime": "time",
    "job_priority": "priority",
}
_PREFIXES = {"dedicated_prefix": "ded", "primetime_prefix": "p_", "nonprimetime_prefix": "np_"}
_SETTINGS = (
    *_PREFIXES,
    *("half_life", "max_starve", "server_dyn_res_alarm", "server_dyn_res_interval"),
    *("prime_policy", "prime_queue", "placement", "time_zone", "backfill_depth"),
    *("predict_run_times", "size_weight", "fair_share_weight"),
)
"""Keys that are settings under the same name."""
_SWITCHES = ("fair_share", "strict_fifo", "strict_ordering", "help_starving_jobs", "load_balancing")

_BY_PRIORITY = "queues go by priority, and jobs of equal queues by the sort"
_ALWAYS = {
    "round_robin": ("false", _BY_PRIORITY),
    "by_queue": ("true", _BY_PRIORITY),
    "sort_queues": ("true", _BY_PRIORITY),
    "backfill_prime": ("false", "prime_policy keeps jobs from crossing into the other period"),
    "prime_exempt_anytime_queues": ("false", "prime_policy holds for all queues"),
    "preemptive_sched": ("false", "each queue's own preempt says what becomes of its jobs"),
    "fairshare_enforce_no_shares": ("false", "those without shares go last"),
}
"""The one value that describes the scheduler, and what holds in place of the other."""
_NO_EFFECT = {
    "sync_time": "usage is stored as it changes",
    "resources": "every declared resource is checked",
    "unknown_shares": "a user who is not listed has one share, under the root",
    "fairshare_usage_res": "usage is the CPU seconds held, or those of size where there is a pool",
    "fairshare_entity": "shares go to users and their accounts",
    "node_sort_key": "the setting placement chooses nodes",
    "prime_spill": "no job that is kept to one period runs into the other",
    "provision_policy": "nodes are not provisioned",
    "mom_resources": "nodes run no resource scripts; use server_dyn_res",
    **dict.fromkeys(("log_filter", "log_events"), "the daemons' logs have one level"),
    **dict.fromkeys(
        ("preempt_queue_prio", "preempt_prio", "preempt_order", "preempt_sort"),
        _ALWAYS["preemptive_sched"][1],
    ),
}


def read(reading: Reading) -> None:
    for key, prefix in _PREFIXES.items():
        reading.set(key, prefix)
    config = _Config(reading)
    for line in reading.lines:
        with reading.at(line):
            config.take(line.text)
    config.conclude()


class _Config:
    """What depends on several lines is kept until the last, for prime and non-prime time."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._switches: tuple[dict[str, bool], ...] = ({}, {})
        self._sorts: tuple[list[str], ...] = ([], [])
        self._multi_sort_keys: tuple[list[str], ...] = ([], [])
        self._periods: tuple[int, ...] = ()
        self._decay_time, self._decay_factor = 0, 0.0
        self._readers = {
            "sort_by": self._sort_by,
            "key": self._key,
            "job_sort_key": self._job_sort_key,
            "backfill": self._backfill,
            "smp_cluster_dist": self._distribution,
            "server_dyn_res": self._dynamic_resource,
            "peer_queue": self._peer_queue,
            "fairshare_decay_time": self._time_of_decay,
            "fairshare_decay_factor": self._factor_of_decay,
        }

    def take(self, text: str) -> None:
        match = _LINE.fullmatch(text)
        if not match or not (match[2] or text[match.end(1)].isspace()):
            raise QyardError(f"{quoted(text)} is not KEY: VALUE, with quotes around spaces")
        key, value = match[1].lower(), match[3][1:-1] if match[3][0] in "\"'" else match[3]
        self._periods = _PERIODS[one_of(tuple(_PERIODS), (match[4] or "all").replace("-", "_"))]
        remark = self._reading.remark
        if key in _SWITCHES:
            self._switch(key, value)
        elif key in self._readers:
            self._readers[key](value)
        elif key in _SETTINGS:
            self._set(key, value)
        elif key in _ALWAYS:
            if parse_flag(value) != parse_flag(_ALWAYS[key][0]):
                remark(f"{key} {value} has no effect: {_ALWAYS[key][1]}")
        elif key in _NO_EFFECT:
            remark(f"{key} has no effect: {_NO_EFFECT[key]}")
        else:
            known = [*_SWITCHES, *self._readers, *_SETTINGS, *_ALWAYS, *_NO_EFFECT]
            unknown = f"there is no key {quoted(key)}{suggestion(key, known)}"
            if not match[2]:
                raise QyardError(unknown)
            remark(f"{unknown}; the line has no effect")

    def _set(self, key: str, value: str) -> None:
        if len(self._periods) == 1:
            self._reading.remark(f"{key} holds in prime and non-prime time alike")
        if self._periods:
            self._reading.set(key, value)

    def _switch(self, key: str, value: str) -> None:
        for at in self._periods:
            self._switches[at][key] = parse_flag(value)

    def _sort_by(self, value: str) -> None:
        name = one_of((*_SORTS, "multi_sort"), value)
        for at in self._periods:
            self._sorts[at][:] = [_SORTS.get(name, name)]

    def _key(self, value: str) -> None:
        for at in self._periods:
            self._multi_sort_keys[at].append(_SORTS[one_of(tuple(_SORTS), value)])

    def _job_sort_key(self, value: str) -> None:
        name, *order = value.lower().split() or [""]
        sign = "-" * (one_of(("high", "low"), " ".join(order)) == "high")
        if name in _SORT_RESOURCES:
            for at in self._periods:
                self._sorts[at].append(sign + _SORT_RESOURCES[name])
        else:
            known = ", ".join(_SORT_RESOURCES)
            self._reading.remark(f"{quoted(name)} has no effect: jobs can be sorted by {known}")

    def _backfill(self, value: str) -> None:
        if value.lower() in ("shortest", "in_order"):
            self._set("backfill", value)
        else:
            self._switch("backfill", value)

    def _distribution(self, value: str) -> None:
        way = one_of(("pack", "round_robin", "lowest_load"), value)
        self._set("placement", "pack" if way == "pack" else "least_loaded")

    def _dynamic_resource(self, value: str) -> None:
        name, mark, command = value.partition("!")
        if not mark:
            raise QyardError('write it like server_dyn_res: "NAME !/path/to/command"')
        self._set(f"server_dyn_res.{name.strip()}", command.strip())

    def _peer_queue(self, value: str) -> None:
        words = value.split()
        if len(words) != 2 or "@" in words[0]:
            raise QyardError('write it like peer_queue: "LOCAL_QUEUE REMOTE_QUEUE@CLUSTER"')
        key = f"peer_queue.{words[0]}"
        earlier = self._reading.settings.get((key, ""))
        self._reading.set(key, f"{earlier.value},{words[1]}" if earlier else words[1])

    def _time_of_decay(self, value: str) -> None:
        self._decay_time = period(value)

    def _factor_of_decay(self, value: str) -> None:
        if not re.fullmatch(r"0?\.[0-9]{1,12}", value) or not float(value):
            raise QyardError(f"{quoted(value)} is not a number between 0 and 1")
        self._decay_factor = float(value)

    def conclude(self) -> None:
        reading = self._reading
        prime, nonprime = self._switches
        switches = nonprime | prime
        for key in sorted(prime.keys() & nonprime.keys() - {"fair_share"}):
            if prime[key] != nonprime[key]:
                reading.remark(f"{key} holds at all times as it is given for prime time")
        derived = {}
        if any(self._sorts) or switches.keys() & {"fair_share", "strict_fifo", "strict_ordering"}:
            derived["sort"], other = self._order(0), self._order(1)
            if other != derived["sort"]:
                derived["nonprime_sort"] = other
            derived["backfill"] = "in_order"
        strict = switches.get("strict_ordering") and not switches.get("backfill", True)
        if strict or switches.get("strict_fifo"):
            derived["backfill"] = "off"
        elif not switches.get("backfill", True):
            reading.remark("backfill false has no effect without strict_ordering")
        if switches.get("load_balancing"):
            derived["placement"] = "least_loaded"
        if self._decay_time or self._decay_factor:
            seconds = (self._decay_time or 86400) * log(0.5) / log(self._decay_factor or 0.5)
            derived["half_life"] = str(min(max(round(seconds), 1), bounds.SECONDS))
        for key, value in derived.items():
            if (key, "") not in reading.settings:
                reading.set(key, value)
        if not switches.get("help_starving_jobs", True):
            reading.set("max_starve", "0")

    def _order(self, at: int) -> str:
        switches, keys = self._switches[at], self._sorts[at]
        if keys[:1] == ["multi_sort"]:
            keys = self._multi_sort_keys[at] + keys[1:]
        elif self._multi_sort_keys[at]:
            self._reading.remark("key lines have no effect without sort_by: multi_sort")
        if switches.get("strict_fifo"):
            return "submitted"
        return ",".join(["fair_share"] * switches.get("fair_share", False) + keys) or "submitted"
