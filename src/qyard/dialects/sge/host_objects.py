"""Configurations and execution hosts, as qconf sees them."""

import re
from types import MappingProxyType

from qyard.dialects.sge import transport
from qyard.dialects.sge.attributes import NONE, Kind, Values
from qyard.dialects.sge.frontend import Rejection
from qyard.dialects.sge.instances import host_resources
from qyard.dialects.sge.resources import join
from qyard.dialects.sge.site import CONFIGURATION_LABEL, ENVIRONMENT_RESOURCE, Site
from qyard.dialects.sge.translation import host_settings, pairs
from qyard.dialects.sge.values import format_memory
from qyard.model.errors import QyardError
from qyard.model.settings import check_key
from qyard.model.text import printable
from qyard.model.units import parse_integer
from qyard.wire.accounts import Reconfigure
from qyard.wire.requests import Assign

GLOBAL = "global"

_LABEL = f"label.{CONFIGURATION_LABEL}"
_DEFINED = "label.sge.conf"
"""Marks a host that has a configuration, which may be empty."""
_PARAMETERS = {
    "qmaster_params": (
        "ijs_reconnect_timeout",
        "ijs_keepalive_interval",
        "ijs_keepalive_count",
        "ijs_escape_char",
    ),
    "execd_params": ("kill_grace", "tmpdir", "containment", "KEEP_ACTIVE"),
}
"""The settings of qyard that appear in each list."""
_PORTS = "port_range"
"""Is taken as a parameter too, and always shown as an attribute."""
_SETTINGS = (_PORTS, *(name.lower() for names in _PARAMETERS.values() for name in names))
_PROGRAMS = ("prolog", "epilog")
_COUNTS = ("max_jobs", "max_u_jobs")
_PLAIN = (*_PROGRAMS, _PORTS, *_COUNTS)
"""Both attributes and settings."""


def parameters(text: str) -> list[str]:
    """The entries of a list such as `qmaster_params`, two of whose values may hold a comma."""
    text = re.sub(rf"(?i)\b{_PORTS} ", f"{_PORTS}=", text)
    entry = rf"(?i)ijs_escape_char=,(?![^,\s])|{_PORTS}=[^,\s]*(?:, ?[0-9][^,\s]*)*|[^,\s]+"
    return [each.replace(" ", "") for each in re.findall(entry, text) if each.upper() != NONE]


def _host(site: Site, name: str) -> str:
    found = site.hosts(name)
    if name != GLOBAL and len(found) != 1:
        original = f'can\'t resolve hostname "{printable(name)}"'
        raise Rejection("qconf -sel lists the hosts", original)
    return name if name == GLOBAL else found[0].name


class Configurations(Kind):
    noun, width = "configuration", 28
    effective = (*_PLAIN, *_PARAMETERS, *transport.KEYS)
    defaults = MappingProxyType(
        {
            **dict.fromkeys(("execd_spool_dir", "mailer", "xterm", "load_sensor"), "none"),
            **dict.fromkeys(("prolog", "epilog"), "none"),
            "shell_start_mode": "unix_behavior",
            "login_shells": "none",
            **dict.fromkeys(("min_uid", "min_gid"), "0"),
            **dict.fromkeys(("user_lists", "xuser_lists", "projects", "xprojects"), "none"),
            "enforce_project": "false",
            "enforce_user": "auto",
            "load_report_time": "00:00:40",
            "max_unheard": "00:05:00",
            "reschedule_unknown": "00:00:00",
            "loglevel": "log_warning",
            **dict.fromkeys(("administrator_mail", "set_token_cmd", "pag_cmd"), "none"),
            **dict.fromkeys(("token_extend_time", "shepherd_cmd", *_PARAMETERS), "none"),
            "reporting_params": "accounting=true",
            "finished_jobs": "100",
            **dict.fromkeys(("gid_range", "port_range"), "none"),
            **dict.fromkeys(transport.KEYS, transport.BUILTIN),
            **dict.fromkeys(("max_aj_instances", "max_aj_tasks", "max_u_jobs", "max_jobs"), "0"),
            **dict.fromkeys(("auto_user_oticket", "auto_user_fshare"), "0"),
            "auto_user_default_project": "none",
            "auto_user_delete_time": "86400",
            "delegated_file_staging": "false",
            "reprioritize": "0",
            **dict.fromkeys(("jsv_url", "jsv_allowed_mod"), "none"),
        }
    )

    def canonical(self, name: str) -> str:
        return name if name in self._hosts() else _host(self.site, name)

    def _hosts(self) -> set[str]:
        """Those that only submit have a configuration too."""
        status = self.site.status
        return {status.host, *status.members, *(node.name for node in status.nodes)}

    def template(self, name: str) -> Values:
        return {}

    def lines(self, name: str, values: Values) -> list[str]:
        return [f"#{name}:", *super().lines(name, values), ""]

    def _assigned(self, name: str) -> dict[str, str]:
        return {
            each.key: each.value
            for each in self.site.status.assignments
            if (each.host or GLOBAL) == name
            and (each.key.startswith(_DEFINED) or each.key in _SETTINGS + _PLAIN)
        }

    def names(self) -> list[str]:
        return sorted(filter(self._assigned, self._hosts()))

    def read(self, name: str) -> Values | None:
        assigned = self._assigned(name)
        if name != GLOBAL and not assigned:
            return None
        values = {}
        for key, default in self.defaults.items():
            parts = [
                f"{each}={assigned[each.lower()]}"
                for each in _PARAMETERS.get(key, ())
                if each.lower() in assigned
            ]
            parts += filter(None, [assigned.get(key if key in _PLAIN else _LABEL + key)])
            if parts or name == GLOBAL:
                values[key] = ",".join(parts) or default
        return values

    def write(self, name: str, values: Values, before: Values | None) -> None:
        self.check(values, before or {})
        wanted = {} if name == GLOBAL else {_DEFINED: "yes"}
        for key, value in values.items():
            if key in _PARAMETERS:
                wanted |= self._parameters(key, value, (before or {}).get(key, ""))
            elif key in _PROGRAMS:
                wanted |= self._program(key, value, (before or {}).get(key, ""))
            elif key in _COUNTS:
                wanted |= {key: value} if parse_integer(value) else {}
            elif key == _PORTS:
                if name != GLOBAL or value.upper() != NONE:
                    wanted.setdefault(key, value.replace(" ", ""))
            elif name != GLOBAL or value != self.defaults[key]:
                if key in transport.KEYS:
                    transport.program(key, value)
                wanted[_LABEL + key] = value
        for key in wanted.keys() & {*_SETTINGS, *_COUNTS}:  # Before anything is changed.
            setting = check_key(key, "" if name == GLOBAL else name)
            try:
                setting.parse(wanted[key])
            except QyardError as error:
                raise QyardError(f"{key}: {error}") from None
        self._assign(name, wanted)

    def _program(self, key: str, text: str, before: str) -> dict[str, str]:
        path = text.removeprefix("root@")
        if text.upper() == NONE:
            return {}
        if not path.startswith("/") or " " in path:
            raise QyardError(f"{key}: give the absolute path of a program, without arguments")
        if self.site.client.home.is_site and path == text != before:
            raise QyardError(f"{key} would run as root, not as the job's owner: write root@{path}")
        return {key: path}

    def _parameters(self, key: str, text: str, before: str) -> dict[str, str]:
        settings, others = {}, []
        for entry in parameters(text):
            name, _, value = entry.partition("=")
            if name.lower() in _SETTINGS:
                settings[name.lower()] = value
            else:
                others.append(entry)
        new = (entry for entry in others if entry not in parameters(before))
        self.warnings += (f"{key}: {entry} is kept, but has no effect" for entry in new)
        return settings | ({_LABEL + key: ",".join(others)} if others else {})

    def _assign(self, name: str, wanted: dict[str, str]) -> None:
        assigned = self._assigned(name)
        for key in assigned | wanted:
            if wanted.get(key) != assigned.get(key):
                self.site.client.configure(key, wanted.get(key), "" if name == GLOBAL else name)

    def remove(self, name: str) -> None:
        if name == GLOBAL:
            raise QyardError("the global configuration cannot be removed")
        self._assign(name, {})


class ExecutionHosts(Kind):
    """Hosts join by themselves. The `complex_values` of `global` are the counted resources,
    and those of a host are its slots, memory, GPUs, own counted resources and features.
    """

    noun, name_key, width = "exechost", "hostname", 21
    effective = ("complex_values",)
    defaults = MappingProxyType(
        dict.fromkeys(("load_scaling", "complex_values", "load_values"), NONE)
        | {"processors": "0"}
        | dict.fromkeys(("user_lists", "xuser_lists", "projects", "xprojects"), NONE)
        | dict.fromkeys(("usage_scaling", "report_variables"), NONE)
    )

    def canonical(self, name: str) -> str:
        return _host(self.site, name)

    def names(self) -> list[str]:
        return sorted(node.name for node in self.site.status.nodes)

    def _equipment(self, host: str) -> dict[str, str]:
        """The settings that stand for its `complex_values`."""
        own = {each.key: each.value for each in self.site.status.assignments if each.host == host}
        plain = ("cpus", "memory", "gpus", "features") if host else ()
        counted = (key for key in own if key.startswith("resource."))
        keys = (*plain, *(key for key in counted if f"resource.{ENVIRONMENT_RESOURCE}" not in key))
        return {key: own[key] for key in keys if key in own}

    def _counted(self, host: str) -> dict[str, str]:
        own = ((*key.partition("."), count) for key, count in self._equipment(host).items())
        sizes = {name for name, each in self.site.complexes.items() if each.type == "MEMORY"}
        return {name: count + "M" * (name in sizes) for _, _, name, count in own if name}

    def read(self, name: str) -> Values:
        if name == GLOBAL:
            return self.template(name) | {"complex_values": join(self._counted("")) or NONE}
        (node,) = self.site.hosts(name)
        known = host_resources(node, self.site).items()
        loads = join({key: value for key, (source, value) in known if source == "hl"})
        own, equipment = self._counted(name), self._equipment(name)
        own |= {"slots": str(node.cpus)} if "cpus" in equipment else {}
        own |= {"h_vmem": format_memory(node.memory)} if "memory" in equipment else {}
        own |= {"gpu": str(len(node.gpus))} if node.gpus else {}
        for feature, _, value in (each.partition("=") for each in node.settings.features):
            own[feature] = value or "TRUE"
        shown = {"complex_values": join(own) or NONE, "load_values": loads}
        return self.template(name) | shown | {"processors": str(node.cpus)}

    def write(self, name: str, values: Values, before: Values | None) -> None:
        changed = {key for key in values if values[key] != (before or {}).get(key)}
        if changed - {"complex_values", "load_values"}:
            raise QyardError(
                "only complex_values can be changed; a quota can keep users off a host"
            )
        if "complex_values" not in changed:
            return
        host, site = "" if name == GLOBAL else name, self.site
        text = values["complex_values"]
        counted = {*site.status.settings.resource, *([] if host else pairs(text))}
        wanted = host_settings(text, site.complexes, counted)
        had = self._equipment(host)
        if not host and (built_in := [key for key in wanted if "." not in key]):
            raise QyardError(f"only hosts have {built_in[0]}")
        if host:  # Those that it has detected need no setting.
            offered = str(len(site.hosts(host)[0].gpus) or "none")
            if wanted.setdefault("gpus", "none") == offered:
                del wanted["gpus"]
                had.pop("gpus", None)
        changes = (key for key in had | wanted if had.get(key) != wanted.get(key))
        settings = [Assign(key, wanted.get(key), host) for key in changes]
        site.client.accounts.reconfigure(Reconfigure(assignments=settings))

    def remove(self, name: str) -> None:
        self.site.client.remove_node(name)
