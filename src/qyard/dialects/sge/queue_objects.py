"""Queues and parallel environments, as qconf sees them."""

import os
import re
from types import MappingProxyType
from typing import Any

from msgspec.structs import asdict, replace

from qyard.dialects.sge import translation
from qyard.dialects.sge.attributes import NONE, Kind, Values
from qyard.dialects.sge.frontend import items
from qyard.dialects.sge.resources import COMPLEXES
from qyard.dialects.sge.set_objects import shown_users
from qyard.dialects.sge.site import (
    ALL_HOSTS,
    ENVIRONMENT_LABEL,
    ENVIRONMENT_RESOURCE,
    FILL_UP,
    OFFERS,
    ONE_HOST,
    ROUND_ROBIN,
    USUAL_ENVIRONMENTS,
)
from qyard.dialects.sge.translation import names
from qyard.dialects.sge.values import INFINITY, format_memory, format_time, parse_memory, parse_time
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.filters import Filter
from qyard.model.site import Queue
from qyard.model.task import LIVE
from qyard.model.text import check_identifier, quoted
from qyard.model.units import parse_flag, parse_integer
from qyard.wire.accounts import Reconfigure
from qyard.wire.requests import Assign

_QUEUE_LABEL = "sge."
_LIMITS = ("rt", "cpu", "fsize", "data", "stack", "core", "rss", "vmem")


class Queues(Kind):
    noun, name_key, width = "cluster queue", "qname", 21
    effective = (
        *("hostlist", "seq_no", "slots", "user_lists", "xuser_lists", "projects", "xprojects"),
        *("load_thresholds", "subordinate_list", "complex_values", "initial_state"),
        *("h_rt", "h_vmem"),
    )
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
        return sorted(queue.name for queue in self.site.status.job_queues)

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
            "user_lists": shown_users((*queue.users, *(f"%{name}" for name in queue.groups))),
            "xuser_lists": shown_users(queue.excluded_users),
            "projects": " ".join(name for name in queue.accounts if name[0] != "!") or NONE,
            "xprojects": " ".join(name[1:] for name in queue.accounts if name[0] == "!") or NONE,
            "load_thresholds": self._shown_threshold(queue),
            "subordinate_list": " ".join(self._subordinates(queue.priority)) or NONE,
            "seq_no": str(-queue.priority),
            "slots": self._shown_slots(queue),
            "h_rt": format_time(queue.max_time) if queue.max_time else INFINITY,
            "h_vmem": format_memory(queue.max_memory) if queue.max_memory else INFINITY,
        }

    def _shown_slots(self, queue: Queue) -> str:
        widest = max((node.cpus for node in self.site.status.nodes_of(queue)), default=1)
        usual = queue.slots.get("*", min(queue.cpu_limit or widest, widest))
        others = (f"[{name}={count}]" for name, count in queue.slots.items() if name != "*")
        return ",".join((str(usual), *others))

    def _shown_threshold(self, queue: Queue) -> str:
        """If all of its hosts have the same."""
        loads = {node.settings.max_load for node in self.site.status.nodes_of(queue)}
        if len(loads) != 1 or (load := loads.pop()) is None:
            return NONE
        return f"{'np_' * load.per_cpu}load_avg={load.value:g}"

    def _subordinates(self, priority: int) -> list[str]:
        lower = (queue for queue in self.site.status.queues if queue.priority < priority)
        return sorted(queue.name for queue in lower if queue.preempt == "suspend")

    def _target(self, name: str) -> str:
        """A node or a host group; `*` for all."""
        if name.startswith("@") and name[1:] in self.site.status.settings.host_group:
            return name
        if name == ALL_HOSTS:
            return "*"
        if len(hosts := self.site.hosts(name)) != 1 or name.startswith("@"):
            raise QyardError(f"there is no host or host group {quoted(name)}")
        return hosts[0].name

    def _nodes(self, text: str) -> tuple[str, ...]:
        if text.upper() == NONE:
            raise QyardError(f"a queue needs a host: give {ALL_HOSTS}, and disable it with qmod -d")
        targets = tuple(dict.fromkeys(map(self._target, items(text))))
        return () if "*" in targets else targets

    def write(self, name: str, values: Values, before: Values | None) -> None:
        offered = items(values.get("pe_list", " ".join(USUAL_ENVIRONMENTS)))
        if not set(offered) >= set(USUAL_ENVIRONMENTS):
            self.warnings.append("pe_list: every queue offers every parallel environment")
        self.check(values | {"pe_list": NONE}, before or {})
        values = (before or self.template(name)) | values
        changed = {key for key in self.defaults if not before or values[key] != before[key]}
        kept = changed - {*self.effective, "pe_list"} | changed & {"complex_values"}
        status = self.site.status
        queue = next((each for each in status.queues if each.name == name), None) or Queue(
            name,
            **translation.queue_defaults(self.site.complexes, status.settings.resource),
        )
        labels = queue.labels | {_QUEUE_LABEL + key: values[key].encode() for key in kept}
        queue = replace(
            queue, labels={k: v for k, v in labels.items() if (k, v) != (OFFERS, b"NONE")}
        )
        others: list[Queue] = []
        settings: list[Assign] = []
        for key in (key for key in self.effective if key in changed):
            try:
                if key != "slots" and "[" in values[key]:
                    raise QyardError("only slots can differ between a queue's hosts")
                if key == "subordinate_list":
                    others = self._subordinated(queue, values[key], (before or {}).get(key, NONE))
                elif key == "load_thresholds":
                    settings = self._thresholds(queue, values[key], before is None)
                else:
                    queue = replace(queue, **self._fields(key, values, before is None))
            except QyardError as error:
                raise QyardError(f"{key}: {error}") from None
        if not before:  # The server fills in what follows from its name.
            fields = {k: v for k, v in asdict(queue).items() if v != getattr(Queue(name), k)}
            self.site.client.create_queue(name, fields)
        request = Reconfigure(queues=[queue, *others] if before else others, assignments=settings)
        self.site.client.accounts.reconfigure(request)

    def _subordinated(self, upper: Queue, text: str, before: str) -> list[Queue]:
        queues = {each.name: each for each in self.site.status.queues if each.name != upper.name}
        wanted = translation.subordinates(text)
        found = [replace(queues[n], preempt="never") for n in names(before) if n not in wanted]
        for name in wanted:
            if name not in queues:
                raise QyardError(f"there is no other queue {quoted(name)}")
            priority = min(queues[name].priority, upper.priority - 1)
            found.append(replace(queues[name], preempt="suspend", priority=priority))
        if wanted:
            self.warnings.append(
                "a job is suspended only when one of a higher queue needs its CPUs"
            )
        return found

    def _thresholds(self, queue: Queue, text: str, new: bool) -> list[Assign]:
        if (load := translation.max_load(text)) is None and new:
            return []
        status = self.site.status
        if len(status.queues) + new > 1:
            self.warnings.append("load_thresholds holds for every queue on these hosts")
        if queue.nodes:
            if load is None and status.settings.max_load:
                raise QyardError("all hosts have this one: qyard config unset max_load")
            return [Assign("max_load", load, node.name) for node in status.nodes_of(queue)]
        own = (each.host for each in status.assignments if each.key == "max_load" and each.host)
        return [Assign("max_load", load), *(Assign("max_load", None, host) for host in own)]

    def _fields(self, key: str, values: Values, new: bool) -> dict[str, Any]:
        value = values[key]
        if key == "slots":
            slots = translation.slots(value, self._target)
            if max(slots.values()) > max((node.cpus for node in self.site.status.nodes), default=0):
                self.warnings.append("a host has no more slots than CPUs: qyard config set cpus N")
            return {"slots": slots}
        if key == "complex_values":
            for name, offer in translation.pairs(value).items():
                if name in COMPLEXES or (offer[0].isdigit() and offer not in "01"):
                    raise QyardError(f"a queue has only flags and strings; give {name} to hosts")
            return {}
        if key in ("projects", "xprojects"):
            lists = names(values["projects"]), names(values["xprojects"])
            return {"accounts": translation.selection(*lists)}
        if key == "xuser_lists":
            return {"excluded_users": tuple(self.users(value))}
        if key == "initial_state":
            if value not in ("default", "enabled", "disabled"):
                raise QyardError(f"{quoted(value)} is not default, enabled or disabled")
            return {"started": value != "disabled"} if new else {}
        if key == "hostlist":
            return {"nodes": self._nodes(value)}
        if key == "user_lists":
            entries = self.users(value)
            return {
                "users": tuple(name for name in entries if name[0] != "%"),
                "groups": tuple(name[1:] for name in entries if name[0] == "%"),
            }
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

    @staticmethod
    def checked(key: str, text: str) -> str:
        """The usual spelling of an attribute that has an effect."""
        if key != "allocation_rule":
            return str((parse_integer if key == "slots" else parse_flag)(text)).upper()
        if text not in (ONE_HOST, FILL_UP, ROUND_ROBIN) and not re.fullmatch(
            "[1-9][0-9]{0,5}", text
        ):
            raise QyardError(
                f"allocation_rule {quoted(text)} is none of {ONE_HOST}, {FILL_UP}, {ROUND_ROBIN} "
                "and a number of slots for each host"
            )
        return text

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
        values |= {key: self.checked(key, values[key]) for key in self.effective}
        client = self.site.client
        client.configure(f"label.{ENVIRONMENT_LABEL}{name}", "\n".join(self.lines(name, values)))
        client.configure(f"resource.{ENVIRONMENT_RESOURCE}{name}", values["slots"])

    def remove(self, name: str) -> None:
        client, resource = self.site.client, ENVIRONMENT_RESOURCE + name
        if name in USUAL_ENVIRONMENTS and not self.is_defined(name):
            raise QyardError(f"{name} is built in; to close it, set its slots to 0")
        for row in client.tasks(Filter(states=LIVE)):
            if resource in row.spec.resources:
                raise QyardError(f"job {row.job} still uses parallel environment {name}")
        client.configure(f"label.{ENVIRONMENT_LABEL}{name}", None)
        client.configure(f"resource.{resource}", None)
