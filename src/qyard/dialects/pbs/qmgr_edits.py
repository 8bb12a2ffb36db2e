"""What setting each of qmgr's attributes does. An attribute that would do nothing is refused."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from qyard.command.context import Context
from qyard.dialects import posix
from qyard.dialects.pbs import labels, values
from qyard.dialects.pbs.qmgr_language import Setting
from qyard.dialects.pbs.resources import HONOURED, REFUSED
from qyard.dialects.pbs.site import QUEUE_CEILINGS, Site
from qyard.model import bounds, setting_values
from qyard.model.ceilings import TIME
from qyard.model.errors import QyardError
from qyard.model.limits import POOL
from qyard.model.settings import Settings, resolve
from qyard.model.site import Queue
from qyard.model.text import quoted, short_host, suggestion
from qyard.model.units import parse_flag, parse_integer
from qyard.wire.requests import NodeStatus

_MEASURES = {"ncpus": "cpus", "mem": "memory", "walltime": "time"}
_QUEUE_FIELDS = {
    "enabled": "enabled",
    "started": "started",
    "priority": "priority",
    "max_running": "run_limit",
    "max_user_run": "user_run_limit",
    "from_route_only": "pipe_only",
    "route_retry_time": "retry_wait",
    "route_lifetime": "retry_time",
    "resources_available.ncpus": "cpu_limit",
    "resources_max.nodect": "max_nodes",
    "resources_max.nodes": "max_nodes",
    **{f"resources_max.{name}": f"max_{field}" for name, field in _MEASURES.items()},
    **{f"resources_default.{name}": f"default_{field}" for name, field in _MEASURES.items()},
}
_CEILING_FIELDS = {
    f"resources_{kind}.{name}": (f"{kind}_limits", ceiling)
    for kind in ("max", "default")
    for name, ceiling in QUEUE_CEILINGS.items()
}
_RUN_LIMITS = {"o:PBS_ALL": "run_limit", "u:PBS_GENERIC": "user_run_limit"}
_ACCESS_LISTS = {"acl_users": "users", "acl_groups": "groups"}
_ACCESS_SWITCHES = {"acl_user_enable": "acl_users", "acl_group_enable": "acl_groups"}
_ONE_NODE = ("resources_default.nodes", "resources_default.nodect", "resources_default.neednodes")
_COUNTED_FIELDS = {"resources_max": "max_resources", "resources_default": "default_resources"}
MOOT = {
    "log_events": "the daemons' logs have one level",
    "log_level": "the daemons' logs have one level",
    "mail_from": "the mail program chooses the sender",
    **dict.fromkeys(("scheduler_iteration", "node_check_rate", "node_ping_rate"), "nothing polls"),
    "default_node": "the setting placement chooses nodes",
    "tcp_timeout": "the setting node_timeout says when a node is down",
}
"""Lines that nearly every site's setup has."""
_LISTS = ("managers", "operators", "submit_hosts")
_ALWAYS_TRUE = {
    "scheduling": "stop the queues with qstop",
    "job_history_enable": "set job_history_duration",
    "query_other_jobs": "every user sees all jobs",
}
SHOWN_FOR = {
    "keep_completed": labels.KEEP_COMPLETED,
    "job_history_duration": labels.HISTORY_DURATION,
}
_NODE_SETTINGS = {
    "np": "cpus",
    "resources_available.ncpus": "cpus",
    "resources_available.mem": "memory",
}
_NODE_GPUS = ("gpus", "resources_available.ngpus")

QUEUE_ATTRIBUTES = (
    "queue_type",
    *_QUEUE_FIELDS,
    *_CEILING_FIELDS,
    *(f"{family}.NAME" for family in _COUNTED_FIELDS),
    *("max_run", "route_destinations", "route_waiting_jobs", "route_held_jobs"),
    *_ACCESS_LISTS,
    *_ACCESS_SWITCHES,
    "comment",
)
SERVER_ATTRIBUTES = (
    *("default_queue", "resources_available.NAME", "comment"),
    *(f"{family}.NAME" for family in _COUNTED_FIELDS),
    *("node_pack", "acl_hosts", "acl_host_enable"),
    *_LISTS,
    *SHOWN_FOR,
    *_ALWAYS_TRUE,
)
NODE_ATTRIBUTES = (
    *("state", "comment", "note", *_NODE_SETTINGS, *_NODE_GPUS),
    *("properties", "resources_available.FEATURE"),
)

Edit = Callable[[], None]


class Undefined(QyardError):
    pass


class QueueEditor:
    """Needs no server."""

    def __init__(
        self, settings: Settings, is_server: Callable[[str], bool], warn: values.Warn
    ) -> None:
        self._settings, self._is_server, self._warn = settings, is_server, warn

    def queue_changes(self, queue: Queue, settings: Iterable[Setting]) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        for setting in settings:
            name, value = setting.name.lower(), setting.value
            if field := _QUEUE_FIELDS.get(name):
                if field in ("enabled", "started", "pipe_only"):
                    changes[field] = parse_flag(_plain(setting) or "false")
                else:
                    changes[field] = self._number(setting, getattr(queue, field), field)
            elif name in _CEILING_FIELDS:
                field, ceiling = _CEILING_FIELDS[name]
                most = None
                if _plain(setting):
                    read = values.duration if ceiling.unit is TIME else values.size
                    ceiling.check(most := read(value, self._warn))
                changes.setdefault(field, {})[ceiling.name] = most
            elif field := _ACCESS_LISTS.get(name):
                changes[field] = self._members(setting, changes.get(field, getattr(queue, field)))
            elif listed := _ACCESS_SWITCHES.get(name):
                field = _ACCESS_LISTS[listed]
                self._check_switch(setting, listed, bool(changes.get(field, getattr(queue, field))))
            elif counted := self._counted(setting):
                field, resource = counted
                amount = self._number(setting, getattr(queue, field).get(resource, 0), "count")
                changes.setdefault(field, {})[resource] = amount or None
            elif name == "max_run":
                changes |= _run_limits(setting)
            elif name == "comment":
                changes["labels"] = {"comment": os.fsencode(_plain(setting)) or None}
            elif name == "queue_type":
                changes = _kind(queue, _plain(setting)) | changes
            elif name == "route_destinations":
                had = changes.get("destinations", queue.destinations)
                changes["destinations"] = _edited_list(setting, had, posix.split_list(value))
            elif name == "route_waiting_jobs":
                changes["stay_wait"] = not parse_flag(_plain(setting) or "false")
            elif name == "route_held_jobs":
                if parse_flag(_plain(setting) or "false"):
                    raise QyardError(f"{name} is always False: a held job is routed once released")
            elif name not in _ONE_NODE or value not in ("", "1"):
                raise _undefined(setting, "queue", QUEUE_ATTRIBUTES)
        return changes

    def _counted(self, setting: Setting) -> tuple[str, str] | None:
        """The queue's field and the resource, for such as `resources_max.size`."""
        family, _, resource = setting.name.partition(".")
        field, known = _COUNTED_FIELDS.get(family.lower()), self._settings
        # A site's setup has its queues first, and only then the pool.
        declared = resource in (POOL, *known.resource, *known.server_dyn_res)
        return (field, resource) if field and declared else None

    def _check_switch(self, setting: Setting, listed: str, has_names: bool) -> None:
        """A list is in force just when it has names."""
        wanted = parse_flag(_plain(setting) or "false")
        if has_names and not wanted:
            raise QyardError(f"{listed} is in force while it has names: unset {listed}")
        if wanted and not has_names:
            self._warn(f"{setting.name} keeps nobody out until {listed} is set")

    def _number(self, setting: Setting, current: int, field: str = "") -> int:
        if not setting.operator:
            return 0
        if field.endswith("memory"):
            amount = values.size(setting.value, self._warn)
        elif field.endswith(("time", "wait")):
            amount = values.duration(setting.value, self._warn)
        else:
            amount = parse_integer(setting.value, -bounds.COUNT)
        if field == "priority" or field == "" or amount or setting.operator != "=":
            return {"=": amount, "+=": current + amount, "-=": current - amount}[setting.operator]
        raise QyardError(f"{setting.name} cannot be 0: unset it, or stop the queue with qstop")

    def _members(self, setting: Setting, current: tuple[str, ...]) -> list[str]:
        """No right is kept by host, so naming just any host would grant more than was asked."""
        is_role = setting.name.lower() in ("managers", "operators")
        admin_hosts = {short_host(each) for each in self._settings.admin_hosts if is_role}
        given = []
        for entry in posix.split_list(setting.value):
            name, _, host = entry.partition("@")
            if not (host == "*" or self._is_server(host) or short_host(host) in admin_hosts):
                where = " of the setting admin_hosts, or all if it is empty" * is_role
                raise QyardError(
                    f"{quoted(entry)}: rights hold on every host{where}; "
                    f"write {quoted(name + '@*')}"
                )
            if name.startswith("-") or name == "*":
                raise QyardError(f"{quoted(entry)} is not supported: name those who are allowed")
            given.append(name.removeprefix("+"))
        return _edited_list(setting, current, given)


class Editor(QueueEditor):
    """Reads all the settings of a directive before it changes anything."""

    def __init__(self, site: Site, context: Context) -> None:
        super().__init__(
            site.status.settings, site.server.answers_to, lambda text: context.advise([text])
        )
        self._site, self._client = site, context.client

    def server_edit(self, setting: Setting) -> Edit:
        name, current = setting.name.lower(), self._site.status.settings
        family, _, resource = setting.name.partition(".")
        key, value = name, None
        if name in _ALWAYS_TRUE:
            if not parse_flag(_plain(setting) or "false"):
                raise QyardError(f"{name} is always True; {_ALWAYS_TRUE[name]}")
            return lambda: None
        if name in MOOT:
            return partial(self._warn, f"{name} has no effect: {MOOT[name]}")
        if family.lower() in _COUNTED_FIELDS:
            return self._edit_of_all_queues(setting)
        if name == "acl_host_enable":
            return partial(self._check_switch, setting, "acl_hosts", bool(current.submit_hosts))
        if name == "acl_hosts":
            key, value = "submit_hosts", ",".join(self._members(setting, current.submit_hosts))
        elif name == "node_pack":
            key = "placement"
            value = _plain(setting) and ("pack" if parse_flag(setting.value) else "least_loaded")
        elif name in _LISTS:
            value = ",".join(self._members(setting, getattr(current, name)))
        elif name in ("default_queue", "comment"):
            key, value = f"label.{labels.COMMENT}" if name == "comment" else name, _plain(setting)
        elif name in SHOWN_FOR:
            key = f"label.{SHOWN_FOR[name]}"
            value = _plain(setting) and str(values.duration(setting.value, self._warn))
        elif family.lower() == "resources_available" and resource:
            check_resource_name(resource)
            key = f"resource.{resource}"
            value = str(self._number(setting, current.resource.get(resource, 0)))
        else:
            raise _undefined(setting, "server", SERVER_ATTRIBUTES)
        return partial(self._client.configure, key, value or None)

    def _edit_of_all_queues(self, setting: Setting) -> Edit:
        """The server has no limits and defaults of its own, so the queues that lack one get it."""
        if setting.operator != "=":
            raise QyardError(f"{quoted(setting.name)} is kept by each queue: change it there")
        family, _, resource = setting.name.partition(".")
        edits = {}
        for queue in self._site.status.job_queues:
            if queue.kind == "pipe" and family.lower() == "resources_default":
                continue  # Its default would go before that of the queue where the job runs.
            own = self._site.queue_settings(queue)[family.lower()]
            changes = self.queue_changes(queue, [setting])
            if changes and isinstance(own, dict) and resource.lower() not in own:
                edits[queue.name] = changes

        def edit() -> None:
            for name, changes in edits.items():
                self._client.edit_queue(name, changes)
                self._warn(f"{setting.name} was set on queue {name}; a later one needs its own")

        return edit

    def node_edit(self, node: NodeStatus, setting: Setting) -> Edit:
        name = setting.name.lower()
        if name in ("comment", "note"):
            return partial(self._client.edit_node, node.name, note=_plain(setting))
        if name == "state":
            if setting.value not in ("offline", "free", ""):
                raise QyardError(
                    f"a node's state can be set to offline or free, not {quoted(setting.value)}"
                )
            drained = setting.value == "offline" and setting.operator != "-="
            return partial(self._client.edit_node, node.name, drained=drained)
        if key := _NODE_SETTINGS.get(name):
            amount = self._number(setting, getattr(node, key), key)
            value = f"{amount}{'B' * (key == 'memory')}" if setting.operator else None
            return partial(self._client.configure, key, value, node.name)
        if name in _NODE_GPUS:
            return partial(self._client.configure, "gpus", _plain(setting) or None, node.name)
        family, _, resource = setting.name.partition(".")
        if name == "properties" or (family.lower() == "resources_available" and resource):
            return self._feature_edit(node.name, resource, setting)
        raise _undefined(setting, "node", NODE_ATTRIBUTES)

    def _feature_edit(self, node: str, resource: str, setting: Setting) -> Edit:
        if not resource:
            named = posix.split_list(setting.value)
        elif resource in (*HONOURED, *REFUSED, "arch") or _plain(setting).isdecimal():
            raise QyardError(
                f"{quoted(setting.name)} cannot be set: a node's own resources are True or a word"
            )
        else:
            word = setting.value.lower()
            feature = resource if word == "true" else f"{resource}={setting.value}"
            named = [] if word in ("", "false") else [feature]
        setting_values.features(",".join(named))

        def edit() -> None:
            """An earlier setting of the directive may have changed them."""
            had = resolve(self._client.status().assignments, node).features
            if resource:
                wanted = [*(each for each in had if each.partition("=")[0] != resource), *named]
            elif setting.operator == "-=":
                wanted = [each for each in had if each not in named]
            else:
                wanted = [*had, *named] if setting.operator == "+=" else named
            self._client.configure("features", ",".join(wanted) or None, node)

        return edit


def _edited_list(setting: Setting, current: Sequence[str], given: list[str]) -> list[str]:
    if setting.operator == "-=":
        return [name for name in current if name not in given]
    return list(dict.fromkeys([*current, *given] if setting.operator == "+=" else given))


def _kind(queue: Queue, word: str) -> dict[str, Any]:
    """A new route queue keeps a job until its start time, as in PBS."""
    if "execution".startswith(word.lower()):
        return {"kind": "batch", "stay_wait": False} if queue.kind == "pipe" else {}
    if "route".startswith(word.lower()):
        return {} if queue.kind == "pipe" else {"kind": "pipe", "stay_wait": True}
    raise QyardError(f"queue_type is Execution or Route, not {quoted(word)}")


def check_resource_name(name: str) -> None:
    if name in HONOURED or name in REFUSED:
        raise QyardError(f"{name} is built in, and cannot be a counted resource of the server")


def check_resource_definition(settings: Iterable[Setting]) -> None:
    for setting in settings:
        if (setting.name, setting.value) not in (("type", "long"), ("flag", "q")):
            raise QyardError(
                f"{quoted(f'{setting.name}={setting.value}')} is not supported: a resource is a "
                "number that the server counts, with type=long and flag=q"
            )


def _plain(setting: Setting) -> str:
    if setting.operator not in ("=", ""):
        raise QyardError(f"{quoted(setting.name)} takes =, not {setting.operator}")
    return setting.value


def _run_limits(setting: Setting) -> dict[str, int]:
    changes = {} if setting.operator in ("+=", "-=") else dict.fromkeys(_RUN_LIMITS.values(), 0)
    for item in posix.split_list(setting.value):
        match = re.fullmatch(r"\[\s*(\S+?)\s*=\s*(\d+)\s*\]", item)
        if not match or match[1] not in _RUN_LIMITS:
            raise QyardError(
                f"{quoted(item)} is not supported: write [o:PBS_ALL=N] or [u:PBS_GENERIC=N]"
            )
        limit = parse_integer(match[2], 1)
        changes[_RUN_LIMITS[match[1]]] = 0 if setting.operator == "-=" else limit
    return changes


def _undefined(setting: Setting, kind: str, known: tuple[str, ...]) -> QyardError:
    hint = suggestion(setting.name, known) or f"; there are {', '.join(known)}"
    return Undefined(
        f"Undefined attribute: {quoted(setting.name)} of a {kind} is not supported{hint}"
    )
