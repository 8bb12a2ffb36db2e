"""What `qmgr -c 'print server'` says. All of it is gathered first, so its order does not matter."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from qyard.dialects import posix
from qyard.dialects.pbs import labels, qmgr_edits, values
from qyard.dialects.pbs import qmgr_language as language
from qyard.dialects.pbs.qmgr_language import Setting
from qyard.formats.migration.inventory import File, Inventory, Place
from qyard.model import setting_values
from qyard.model.accounts import Qos
from qyard.model.errors import QyardError
from qyard.model.limits import AMOUNTS, CPUS, GPUS, JOBS, MEMORY, NODES, Kind
from qyard.model.settings import Assignment, resolve
from qyard.model.site import Queue
from qyard.model.spec import DEFAULT_QOS
from qyard.model.text import printable, quoted
from qyard.model.units import exact_size, parse_flag, parse_integer


class Value(NamedTuple):
    place: Place
    text: str


Attributes = dict[str, Value]

_MEASURES = {"ncpus": CPUS, "procs": CPUS, "mem": MEMORY, "nodect": NODES, "ngpus": GPUS}
_LIMITS = {
    "max_running": (Kind.RUNNING, None),
    "max_user_run": (Kind.USER_RUNNING, None),
    "max_queuable": (Kind.QUEUED, None),
    "max_user_queuable": (Kind.USER_QUEUED, None),
    "max_user_res": (Kind.USER_RUNNING, None),
    "max_run": (Kind.RUNNING, Kind.USER_RUNNING),
    "max_run_res": (Kind.RUNNING, Kind.USER_RUNNING),
    "max_queued": (Kind.QUEUED, Kind.USER_QUEUED),
}
"""With two kinds, the value lists a limit for all and one for each user."""
_COMMAND = re.compile(r"""\s*(?:sudo\s+)?[^\s#]*qmgr\s+(?:-e\s+)?-c\s*(["'])(.*)\1\s*(?:#.*)?$""")
_ACCESS = {"acl_users": "acl_user_enable", "acl_groups": "acl_group_enable"}
_BY_PROPERTY = ("resources_default.neednodes", "default_chunk.qlist")
_ANYWAY = re.compile(
    r"""(scheduling|query_other_jobs|job_history_enable|resv_enable|mom_job_sync|auto_node_np
        |allow_node_submit|acl_logic_or|hasnodes)=t(rue)?
    | (default_chunk\.ncpus|resources_(default|min)\.(ncpus|nodes|nodect|procs|procct))=1
    | resources_default\.(need)?nodes=1(:ppn=1)?
    | (acl_host_enable|acl_user_enable|acl_group_enable)=f(alse)? | state=(free|job-\w+)
    | ntype=(cluster|pbs) | sharing=default_shared | resources_available\.(arch|host|vnode)=.*""",
    re.VERBOSE,
)
_REASONS = {
    r"resources_min\..*": "a queue has no least size, so routing may differ; use a submit_filter",
    "scheduling": "scheduling is always on; stop the queues with qstop",
    "query_other_jobs": "every user sees all jobs",
    "acl_hosts|acl_host_enable|submit_hosts": "every host that joins may submit; see submit_hosts",
    "acl_roots|flatuid|allow_proxy_user": "see docs/identity.md for how users are known",
    "max_group.*": "only users and accounts have limits",
    ".*_soft": "there are no soft limits",
    "max_(job_)?array_size|max_slot_limit": "see the limits in docs/reference.md",
    "mom|port|mom_.*_port": "a node calls the server that it joined",
    "state": "drain the node once it has joined",
    "log_.*": qmgr_edits.MOOT["log_events"],
    "pbs_license.*|license_count": "there are no licences",
}


def _why(name: str) -> str:
    reasons = (why for names, why in _REASONS.items() if re.fullmatch(names, name))
    return qmgr_edits.MOOT.get(name) or next(reasons, "there is no equivalent")


class Objects:
    def __init__(self, site: Inventory) -> None:
        self._site = site
        self._all: dict[str, dict[str, Attributes]] = {kind: {} for kind in language.OBJECTS}
        self._server = self._all["server"][""] = {}

    def take(self, file: File) -> None:
        site, reached = self._site, 0

        def lines() -> Iterator[str]:
            nonlocal reached
            for line in file.text.split("\n"):
                reached += 1
                command = _COMMAND.match(line)
                yield command[2] if command else line

        for statement in language.statements(lines()):
            with site.at(file.path, reached):
                self._obey(language.parse(statement))

    def _obey(self, directive: language.Directive) -> None:
        verb, kind = directive.verb, directive.kind
        if verb not in ("create", "set", "unset", "delete"):
            return
        if kind == "hook":
            raise QyardError("hooks are not run: see submit_filter, prolog and epilog")
        if kind == "sched":
            raise QyardError("there is one scheduler, whose policy comes from sched_config")
        if kind != "server" and not directive.names:
            raise QyardError(f"no {kind} is named")
        for name in [""] if kind == "server" else directive.names:
            name = name.partition("@")[0]
            if kind == "queue" and verb != "create" and name not in self._all[kind]:
                self._site.omit(f"no earlier line creates queue {quoted(name)}, so this one does")
                # It was there before, as OpenPBS's workq is, which comes ready for jobs.
                ready = Value(self._site.place, "True")
                self._all[kind][name] = {"enabled": ready, "started": ready}
            attributes = self._all[kind].setdefault(name, {})
            if verb == "delete" and kind != "server":
                del self._all[kind][name]
            for setting in directive.settings:
                family, dot, member = setting.name.partition(".")
                key = family.lower() + dot + member
                had = attributes.pop(key, None) or Value(self._site.place, "")
                items = had.text.split(",") if had.text else []
                if setting.operator == "=":
                    attributes[key] = Value(self._site.place, setting.value)
                elif setting.operator == "+=":
                    attributes[key] = Value(had.place, ",".join([*items, setting.value]))
                elif setting.operator:
                    kept = (each for each in items if each not in setting.value.split(","))
                    attributes[key] = Value(had.place, ",".join(kept))

    def translate(self) -> None:
        site = self._site
        for name, attributes in self._all["node"].items():
            with site.about(f"node {printable(name)}"):
                node = site.node(name)
                for key, value in self._each(attributes):
                    with site.at(*value.place), site.about(key):
                        self._of_node(node, key, value.text)
        for name, attributes in self._all["resource"].items():
            is_counted = name in _MEASURES or f"resources_available.{name}" in self._server
            if (kind := attributes.get("type")) and not is_counted:
                with site.at(*kind.place):
                    site.omit(f"resource {quoted(name)}: it is not counted, only a node's feature")
        for key, value in self._each(self._server):
            with site.at(*value.place), site.about(key):
                self._of_server(key, value.text)
        settings = resolve(
            Assignment(key, value, host) for (key, host), value in site.settings.items()
        )
        editor = qmgr_edits.QueueEditor(settings, lambda _: True, site.omit)
        for name, attributes in self._all["queue"].items():
            with site.about(f"queue {printable(name)}"):
                self._queue(name, attributes, editor)
        self._keep_nodes_to_their_queues()

    @staticmethod
    def _each(attributes: Attributes) -> Iterator[tuple[str, Value]]:
        for key, value in attributes.items():
            if value.text and not _ANYWAY.fullmatch(f"{key}={value.text}".lower()):
                yield key, value

    def _of_node(self, node: str, key: str, text: str) -> None:
        site, resource = self._site, key.removeprefix("resources_available.")
        if resource in ("np", "ncpus"):
            site.set("cpus", text, node)
        elif resource == "mem":
            site.set("memory", exact_size(values.size(text, site.omit)), node)
        elif resource in ("gpus", "ngpus"):
            site.set("gpus", text, node)
        elif key == "properties" or (resource != key and not re.fullmatch(r"[0-9.]+\w?b?", text)):
            words = posix.split_list(text)
            if key != "properties":
                named = (word for word in words if word.lower() != "false")
                words = [resource if it.lower() == "true" else f"{resource}={it}" for it in named]
            if features := [*self._features(node), *words]:
                site.set("features", ",".join(dict.fromkeys(features)), node)
        elif key != "queue":
            raise QyardError(_why(key))

    def _features(self, node: str) -> tuple[str, ...]:
        return setting_values.features(self._site.settings.get(("features", node), ""))

    def _of_server(self, key: str, text: str) -> None:
        site, (family, _, resource) = self._site, key.partition(".")
        if key == "default_queue":
            site.set(key, text.partition("@")[0])
        elif key == "next_job_number":
            site.raise_next_job(text)
        elif key == "server_name":
            site.set("cluster_name", text.partition(".")[0])
        elif key in ("managers", "operators"):
            site.set(key, ",".join(self._names(text)))
        elif key in ("acl_hosts", "acl_host_enable", "submit_hosts") and self._restricts_hosts():
            lists = (
                self._server[it].text for it in ("acl_hosts", "submit_hosts") if it in self._server
            )
            site.set("submit_hosts", ",".join(lists))
        elif key == "node_pack":
            site.set("placement", "pack" if parse_flag(text) else "least_loaded")
        elif key == "kill_delay":
            site.set("kill_grace", text)
        elif key == "comment":
            site.set(f"label.{labels.COMMENT}", text)
        elif key in qmgr_edits.SHOWN_FOR:
            site.set(f"label.{qmgr_edits.SHOWN_FOR[key]}", str(values.duration(text, site.omit)))
        elif family == "resources_available":
            qmgr_edits.check_resource_name(resource)
            site.set(f"resource.{resource}", text)
        elif family in _LIMITS:
            self._limit(DEFAULT_QOS, key, text)
        elif family not in ("resources_default", "resources_max"):
            raise QyardError(_why(key))

    def _restricts_hosts(self) -> bool:
        return "acl_hosts" in self._server and _is_true(self._server, "acl_host_enable")

    def _names(self, text: str) -> list[str]:
        entries = [each.removeprefix("+").partition("@") for each in posix.split_list(text)]
        if any(host not in ("", "*") for _, _, host in entries):
            self._site.omit("a name holds on every host, whatever follows its @; see admin_hosts")
        return list(dict.fromkeys(name for name, _, _ in entries))

    def _limit(self, qos: str, key: str, text: str) -> None:
        family, _, resource = key.partition(".")
        measure = _MEASURES.get(resource, resource or JOBS)
        kind, for_each = _LIMITS.get(family, (Kind.JOB, None))
        if (
            measure not in (JOBS, *AMOUNTS)
            and (f"resource.{measure}", "") not in self._site.settings
        ):
            raise QyardError(f"{quoted(resource)} is not counted")
        kinds = {"o:PBS_ALL": kind, "u:PBS_GENERIC": for_each}
        for item in posix.split_list(text):
            whose, _, amount = map(str.strip, item.strip("[]").rpartition("="))
            if not (chosen := kinds.get(whose) if whose else kind):
                self._site.omit(f"{key} {quoted(item)}: give that limit to a user or an account")
                continue
            is_size = measure == MEMORY
            cap = values.size(amount, self._site.omit) if is_size else parse_integer(amount)
            was = self._site.accounts.qos.get(qos, Qos(qos))
            limits = was.limits | {f"{chosen}.{measure}": cap}
            self._site.accounts.qos[qos] = replace(
                was, limits=limits, deny_on_limit=was.deny_on_limit or kind is Kind.JOB
            )

    def _queue(self, name: str, own: Attributes, editor: qmgr_edits.QueueEditor) -> None:
        site = self._site
        is_route = "queue_type" in own and own["queue_type"].text.lower().startswith("r")
        site.change_queue(name, enabled=False, started=False)
        if is_route:
            site.change_queue(name, kind="pipe", stay_wait=True)
        shared = ("resources_max.",) if is_route else ("resources_max.", "resources_default.")
        inherited = {key: each for key, each in self._server.items() if key.startswith(shared)}
        for key, value in self._each(inherited | own):
            with site.at(*value.place), site.about(key):
                self._of_queue(site.queues[name], key, value.text, own, editor)
        if f"queue_{name}" in site.accounts.qos:
            site.change_queue(name, qos=f"queue_{name}")

    def _of_queue(
        self, queue: Queue, key: str, text: str, own: Attributes, editor: qmgr_edits.QueueEditor
    ) -> None:
        site, name, (family, _, resource) = self._site, queue.name, key.partition(".")
        if key in _ACCESS:
            if not _is_true(own, _ACCESS[key]):
                raise QyardError(f"it is left out, since {_ACCESS[key]} is not True")
            self._access(name, key, self._names(text))
            if key == "acl_groups" and "acl_users" in own and _is_true(own, "acl_user_enable"):
                site.omit("here it is enough to be in either acl_users or acl_groups")
        elif key in _ACCESS.values():
            if not any(switch == key and listed in own for listed, switch in _ACCESS.items()):
                raise QyardError("without its list, it keeps nobody out")
        elif key == "route_destinations":
            site.change_queue(name, destinations=tuple(self._destinations(text)))
        elif key.lower() in _BY_PROPERTY:
            wanted = f"{resource}={text}" if family == "default_chunk" else text
            if not (nodes := tuple(each for each in site.nodes if wanted in self._features(each))):
                raise QyardError(f"no node of these files has {quoted(wanted)}, so it may use all")
            site.change_queue(name, nodes=nodes)
        elif key == "acl_hosts":
            raise QyardError("any host may submit to it; if these are its nodes, set nodes")
        elif key == "resources_max.ngpus" or (
            family in _LIMITS and key not in ("max_running", "max_user_run")
        ):
            self._limit(f"queue_{name}", key, text)
        else:
            try:
                changes = editor.queue_changes(
                    queue, [Setting(key.replace(".procs", ".ncpus"), "=", text)]
                )
            except qmgr_edits.Undefined:
                raise QyardError(_why(key)) from None
            for field, value in changes.items():
                merged = getattr(queue, field) | value if isinstance(value, dict) else value
                site.change_queue(name, **{field: merged})

    def _access(self, queue: str, key: str, names: list[str]) -> None:
        barred = tuple(name[1:] for name in names if name.startswith("-"))
        allowed = [name for name in names if not name.startswith("-")]
        try:
            setting_values.parse_names(",".join(it for it in (*allowed, *barred) if it != "*"))
            if key == "acl_groups" and barred:
                raise QyardError("a group cannot be barred")
        except QyardError as error:
            self._site.change_queue(queue, users=("root",))
            raise QyardError(f"{error}, so only root may submit") from None
        members = () if "*" in allowed or "" in allowed else tuple(allowed)
        self._site.change_queue(queue, **{key.removeprefix("acl_"): members})
        if barred:
            self._site.change_queue(queue, excluded_users=barred)

    def _destinations(self, text: str) -> Iterator[str]:
        for item in posix.split_list(text):
            name, _, server = item.partition("@")
            if name in self._all["queue"]:
                if server:
                    self._site.omit(f"{quoted(item)} is taken for the queue {name} of this cluster")
                yield name
            else:
                self._site.omit(f"the destination {quoted(item)} is no queue of these files")

    def _keep_nodes_to_their_queues(self) -> None:
        """In OpenPBS a node that names a queue serves no other."""
        site, owned = self._site, dict[str, list[str]]()
        for name, attributes in self._all["node"].items():
            if "queue" in attributes and (node := name.partition(".")[0]) in site.nodes:
                owned.setdefault(attributes["queue"].text, []).append(node)
        taken = {node for nodes in owned.values() for node in nodes}
        rest = [node for node in site.nodes if node not in taken]
        for name, queue in site.queues.items() if owned else ():
            if queue.kind == "batch" and not queue.nodes:
                site.change_queue(name, nodes=tuple(owned.get(name, rest)))


def _is_true(attributes: Attributes, key: str) -> bool:
    return key in attributes and attributes[key].text.lower() in ("true", "t", "y", "yes", "1")
