"""Queues and parallel environments, as qconf sees them."""

import grp
import os
import pwd
import re
from types import MappingProxyType
from typing import Any

from qyard.dialects.sge.attributes import NONE, Kind, Values
from qyard.dialects.sge.frontend import items
from qyard.dialects.sge.site import (
    ALL_HOSTS,
    ENVIRONMENT_LABEL,
    ENVIRONMENT_RESOURCE,
    FILL_UP,
    ONE_HOST,
    ROUND_ROBIN,
    USUAL_ENVIRONMENTS,
)
from qyard.dialects.sge.values import INFINITY, format_memory, format_time, parse_memory, parse_time
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.filters import Filter
from qyard.model.site import Queue
from qyard.model.task import LIVE
from qyard.model.text import check_identifier, quoted
from qyard.model.units import parse_flag, parse_integer

_QUEUE_LABEL = "sge."
_LIMITS = ("rt", "cpu", "fsize", "data", "stack", "core", "rss", "vmem")


def _access(text: str) -> dict[str, Any]:
    """Users and `@groups`. The name of an access list must not pass for a user's."""
    names = [name for name in items(text) if name.upper() != NONE]
    for name in names:
        try:
            _ = grp.getgrnam(name[1:]) if name.startswith("@") else pwd.getpwnam(name)
        except KeyError:
            raise QyardError(
                f"{quoted(name)} is no user or @group, and there are no named access lists"
            ) from None
    return {
        "users": tuple(name for name in names if not name.startswith("@")),
        "groups": tuple(name[1:] for name in names if name.startswith("@")),
    }


class Queues(Kind):
    noun, name_key, width = "cluster queue", "qname", 21
    effective = ("hostlist", "seq_no", "slots", "user_lists", "initial_state", "h_rt", "h_vmem")
    defaults = MappingProxyType(
        {
            "hostlist": ALL_HOSTS,
            "seq_no": "0",
            "load_thresholds": NONE,
            "suspend_thresholds": NONE,
            "nsuspend": "1",
            "suspend_interval": "00:05:00",
            "priority": "0",
            "min_cpu_interval": "00:05:00",
            "processors": "UNDEFINED",
            "qtype": "BATCH INTERACTIVE",
            "ckpt_list": NONE,
            "pe_list": NONE,
            "rerun": "FALSE",
            "slots": "1",
            "tmpdir": "/tmp",
            "shell": "/bin/sh",
            "prolog": NONE,
            "epilog": NONE,
            "shell_start_mode": "unix_behavior",
            "starter_method": NONE,
            "suspend_method": NONE,
            "resume_method": NONE,
            "terminate_method": NONE,
            "notify": "00:00:60",
            "owner_list": NONE,
            "user_lists": NONE,
            "xuser_lists": NONE,
            "subordinate_list": NONE,
            "complex_values": NONE,
            "projects": NONE,
            "xprojects": NONE,
            "calendar": NONE,
            "initial_state": "default",
            **{f"{kind}_{limit}": INFINITY for limit in _LIMITS for kind in "sh"},
        }
    )

    def names(self) -> list[str]:
        return sorted(queue.name for queue in self.site.status.queues)

    def canonical(self, name: str) -> str:
        found = self.site.queues(name.partition("@")[0])
        return found[0].name if len(found) == 1 else name

    def template(self, name: str) -> Values:
        return super().template(name) | {"pe_list": " ".join(self.site.environments())}

    def read(self, name: str) -> Values | None:
        queue = next((queue for queue in self.site.status.queues if queue.name == name), None)
        if queue is None:
            return None
        kept = {k: queue.labels.get(_QUEUE_LABEL + k) for k in self.defaults}
        values = self.template(name)
        values |= {key: os.fsdecode(value) for key, value in kept.items() if value}
        return values | {
            "hostlist": " ".join(queue.nodes) or ALL_HOSTS,
            "user_lists": " ".join((*queue.users, *(f"@{name}" for name in queue.groups))) or NONE,
            "seq_no": str(-queue.priority),
            "slots": self._shown_slots(queue, os.fsdecode(kept["slots"] or b"")),
            "h_rt": format_time(queue.max_time) if queue.max_time else INFINITY,
            "h_vmem": format_memory(queue.max_memory) if queue.max_memory else INFINITY,
        }

    def _cpus(self, nodes: tuple[str, ...]) -> dict[str, int]:
        return {n.name: n.cpus for n in self.site.status.nodes if not nodes or n.name in nodes}

    def _shown_slots(self, queue: Queue, written: str) -> str:
        """As they were written, unless something else has set the limits since."""
        if written and sum(self._slots(written, queue.nodes).values()) == queue.cpu_limit:
            return written
        widest = max(self._cpus(queue.nodes).values(), default=1)
        return str(min(queue.cpu_limit or widest, widest))

    def _slots(self, text: str, nodes: tuple[str, ...]) -> dict[str, int]:
        """By host, from `16,[@allhosts=8],[host=4]`."""
        default, *rest = items(text) or [""]
        slots = dict.fromkeys(self._cpus(nodes), parse_integer(default, 0, bounds.CPUS))
        for entry in sorted(rest, key=lambda entry: not entry.startswith("[@")):
            if not (override := re.fullmatch(r"\[(.+)=(.+)\]", entry)):
                raise QyardError(f"{quoted(entry)} is not like [HOST=4]")
            for node in self.site.hosts(override[1]):
                if node.name in slots:
                    slots[node.name] = parse_integer(override[2], 0, bounds.CPUS)
        return slots

    def _nodes(self, text: str) -> tuple[str, ...]:
        names = items(text)
        if text.upper() == NONE:
            raise QyardError(f"a queue needs a host: give {ALL_HOSTS}, and disable it with qmod -d")
        if unknown := [name for name in names if not self.site.hosts(name)]:
            raise QyardError(f"there is no host {quoted(unknown[0])}; the one group is {ALL_HOSTS}")
        hosts = (node.name for name in names for node in self.site.hosts(name))
        return () if ALL_HOSTS in names else tuple(dict.fromkeys(hosts))

    def write(self, name: str, values: Values, before: Values | None) -> None:
        offered = items(values.get("pe_list", " ".join(USUAL_ENVIRONMENTS)))
        if not set(offered) >= set(USUAL_ENVIRONMENTS):
            self.warnings.append("pe_list: every queue offers every parallel environment")
        self.check(values | {"pe_list": NONE}, before or {})
        values = (before or self.template(name)) | values
        changed = {key for key in self.defaults if not before or values[key] != before[key]}
        kept = changed - {"hostlist", "seq_no", "h_rt", "h_vmem", "pe_list", "user_lists"}
        changes: dict[str, Any] = {"labels": {_QUEUE_LABEL + k: values[k].encode() for k in kept}}
        for key in self.effective:
            try:
                changes |= self._fields(key, values, before is None) if key in changed else {}
            except QyardError as error:
                raise QyardError(f"{key}: {error}") from None
        if before:
            self.site.client.edit_queue(name, changes)
        else:
            self.site.client.create_queue(name, changes)

    def _fields(self, key: str, values: Values, new: bool) -> dict[str, Any]:
        value = values[key]
        if key == "slots":
            nodes = self._nodes(values["hostlist"])
            slots, cpus = self._slots(value, nodes), self._cpus(nodes)
            if not any(slots.values()):
                raise QyardError("a queue needs a slot; to close it, use qmod -d")
            if any(slots[host] > cpus[host] for host in slots):
                self.warnings.append("a host has no more slots than CPUs: qyard config set cpus N")
            if len(slots) > 1 and slots != cpus:
                self.warnings.append("slots are counted for the whole queue, not host by host")
            return {"cpu_limit": sum(slots.values()), "max_cpus": max(slots.values())}
        if "[" in value:
            raise QyardError("only slots can differ between a queue's hosts")
        if key == "initial_state":
            if value not in ("default", "enabled", "disabled"):
                raise QyardError(f"{quoted(value)} is not default, enabled or disabled")
            return {"started": value != "disabled"} if new else {}
        if key == "hostlist":
            return {"nodes": self._nodes(value)}
        if key == "user_lists":
            return _access(value)
        if key == "seq_no":
            return {"priority": -parse_integer(value, -bounds.PRIORITY, bounds.PRIORITY)}
        return (
            {"max_time": parse_time(value)}
            if key == "h_rt"
            else {"max_memory": parse_memory(value)}
        )

    def remove(self, name: str) -> None:
        self.site.client.remove_queue(name)


class Environments(Kind):
    noun, name_key, width = "parallel environment", "pe_name", 18
    effective = ("slots", "allocation_rule", "control_slaves")
    defaults = MappingProxyType(
        {
            "slots": "9999",
            "user_lists": NONE,
            "xuser_lists": NONE,
            "start_proc_args": NONE,
            "stop_proc_args": NONE,
            "allocation_rule": "$pe_slots",
            "control_slaves": "FALSE",
            "job_is_first_task": "TRUE",
            "urgency_slots": "min",
            "accounting_summary": "FALSE",
            "qsort_args": NONE,
        }
    )

    def names(self) -> list[str]:
        return self.site.environments()

    def is_defined(self, name: str) -> bool:
        return name in self.site.defined_environments()

    def read(self, name: str) -> Values | None:
        if name not in self.names():
            return None
        values = self.template(name) | self.site.environment(name)
        slots = self.site.status.settings.resource.get(ENVIRONMENT_RESOURCE + name)
        return values if slots is None else values | {"slots": str(slots)}

    def write(self, name: str, values: Values, before: Values | None) -> None:
        check_identifier(self.noun, name)
        self.check(values, before or {})
        values = (before or self.template(name)) | values
        slots, rule = parse_integer(values["slots"]), values["allocation_rule"]
        if rule not in (ONE_HOST, FILL_UP, ROUND_ROBIN) and not re.fullmatch(
            "[1-9][0-9]{0,5}", rule
        ):
            raise QyardError(
                f"allocation_rule {quoted(rule)} is none of {ONE_HOST}, {FILL_UP}, {ROUND_ROBIN} "
                "and a number of slots for each host"
            )
        values["control_slaves"] = str(parse_flag(values["control_slaves"])).upper()
        client = self.site.client
        client.configure(f"label.{ENVIRONMENT_LABEL}{name}", "\n".join(self.lines(name, values)))
        client.configure(f"resource.{ENVIRONMENT_RESOURCE}{name}", str(slots))

    def remove(self, name: str) -> None:
        client, resource = self.site.client, ENVIRONMENT_RESOURCE + name
        if name in USUAL_ENVIRONMENTS and not self.is_defined(name):
            raise QyardError(f"{name} is built in; to close it, set its slots to 0")
        for row in client.tasks(Filter(states=LIVE)):
            if resource in row.spec.resources:
                raise QyardError(f"job {row.job} still uses parallel environment {name}")
        client.configure(f"label.{ENVIRONMENT_LABEL}{name}", None)
        client.configure(f"resource.{resource}", None)
