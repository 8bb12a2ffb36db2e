"""The lines of slurm.conf in a cluster file, as qyard's settings and queues."""

from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches

from qyard.formats import slurm_conf
from qyard.formats.hostlist import expand
from qyard.formats.sind_model import SYSTEM_IDS
from qyard.formats.slurm_conf import ENFORCE, OFF_AT_ZERO, SETTINGS
from qyard.formats.slurm_time import time_limit
from qyard.formats.yaml_values import Value
from qyard.model.errors import QyardError
from qyard.model.setting_values import parse_names
from qyard.model.settings import check_key, usual_key
from qyard.model.text import check_identifier, printable, quoted, suggestion
from qyard.model.units import format_duration, parse_flag, parse_integer

FIRST_QUEUE = "all"


def _megabytes(text: str) -> str:
    return "none" if text.upper() in ("0", "UNLIMITED") else f"{parse_integer(text)}M"


def _time_limit(text: str) -> str:
    seconds = 0 if text.upper() == "NONE" else time_limit(text)
    return format_duration(seconds) if seconds else "none"


def _groups(text: str) -> str:
    return "all" if text.upper() == "ALL" else ",".join(parse_names(text))


_EVERY_QUEUE: dict[str, tuple[str, Callable[[str], str]]] = {
    "DefMemPerNode": ("default-memory", _megabytes),
    "MaxMemPerNode": ("max-memory", _megabytes),
}
_ONE_QUEUE = _EVERY_QUEUE | {
    "AllowGroups": ("groups", _groups),
    "DefaultTime": ("default-time", _time_limit),
    "MaxTime": ("max-time", _time_limit),
    "PriorityTier": ("priority", lambda text: str(parse_integer(text, 0, 65533))),
}
_SET_BY_IDENTITY = ("authtype", "authinfo", "credtype", "launchparameters")
_STATES = {"UP": [], "DOWN": ["stop"], "DRAIN": ["disable"], "INACTIVE": ["stop", "disable"]}
_SPELLINGS = {
    name.lower(): name
    for name in (*SETTINGS, *_ONE_QUEUE, "Licenses", "PartitionName", "Nodes", "Default", "State")
}


class Translation:
    def __init__(self, workers: Collection[str], groups: Collection[str], notes: list[str]) -> None:
        self.settings = {"default_queue": FIRST_QUEUE, ENFORCE: "none"}
        self.enforcement: Value | None = None
        """Where slurm.conf asks for it."""
        self.queue_verbs: dict[str, list[str]] = {}
        """What `qyard queue` must do to a queue once it exists."""
        self._queues: dict[str, dict[str, str]] = {FIRST_QUEUE: {}}
        self._every_queue: dict[str, str] = {}
        self._template: list[Value] = []
        self._has_backup = False
        self._workers, self._groups, self._notes = workers, groups, notes

    @property
    def queues(self) -> dict[str, dict[str, str]]:
        """The options of `qyard queue create`."""
        return {name: self._every_queue | options for name, options in self._queues.items()}

    def add_backup(self) -> None:
        self._has_backup = True
        self.settings |= {"takeover_timeout": "20s", "preferred_head": "controller"}

    def set(self, key: str, value: Value, convert: Callable[[str], str] = str) -> None:
        key = usual_key(key)
        self.settings[key] = text = value.parse(convert)
        value.parse(lambda _: check_key(key, "").parse(text))

    def read(self, lines: Iterable[Value]) -> None:
        continued = ""
        for line in lines:
            text = continued + line.text().partition("#")[0].rstrip()
            continued = text[:-1] if text.endswith("\\") else ""
            if text.strip() and not continued:
                self._read_line(line.part(text.strip()))
        if continued:
            line.fail("the last line ends with a backslash")

    def _read_line(self, line: Value) -> None:
        try:
            words = slurm_conf.words(line.text())
        except QyardError as error:
            line.fail(str(error))
        first = words[0].partition("=")[0].lower()
        if first in ("include", "nodename", "nodeset", "downnodes"):
            self._report(line, line.text())
            return
        pairs = []
        for word in words:
            try:
                key, text = slurm_conf.pair(word)
            except QyardError as error:
                line.fail(str(error))
            pairs.append(line.part(text, key=_SPELLINGS.get(key.lower(), printable(key))))
        if first == "partitionname":
            self._read_partition(*pairs)
        else:
            for pair in pairs:
                self._read_setting(pair)

    def _read_setting(self, pair: Value) -> None:
        if self._has_backup and pair.key.lower() in ("slurmctldhost", "statesavelocation"):
            pair.fail(f"{pair.key} cannot be set together with backupController")
        if pair.key in SETTINGS and not (pair.key in OFF_AT_ZERO and pair.text() == "0"):
            key, convert = SETTINGS[pair.key]
            self.set(key, pair, convert)
            if key == ENFORCE:
                self.enforcement = pair
        elif pair.key in _EVERY_QUEUE:
            option, convert = _EVERY_QUEUE[pair.key]
            self._every_queue[option] = pair.parse(convert)
        elif pair.key == "Licenses":
            for each in pair.text().split(","):
                name, _, count = each.partition(":")
                self.set(f"resource.{name}", pair.part(count or "1"))
        else:
            self._report(pair, f"{pair.key}={pair.text()}", SETTINGS)

    def _read_partition(self, title: Value, *pairs: Value) -> None:
        name = title.text()
        if name.upper() == "DEFAULT":
            self._template += pairs
            return
        title.parse(lambda text: check_identifier("queue", text))
        options = self._queues.setdefault(name, {})
        for pair in (*self._template, *pairs):
            if pair.key in _ONE_QUEUE:
                option, convert = _ONE_QUEUE[pair.key]
                options[option] = pair.parse(convert)
                if option == "groups" and options[option] != "all":
                    self._note_unknown_groups(pair, options[option].split(","))
            elif pair.key == "Nodes":
                options["nodes"] = pair.parse(self._nodes)
            elif pair.key == "State":
                state = pair.part(pair.text().upper()).choice(_STATES)
                self.queue_verbs[name] = _STATES[state]
            elif pair.key != "Default":
                self._report(pair, f"{pair.key}={pair.text()}", _ONE_QUEUE)
            elif pair.parse(parse_flag):
                self.settings["default_queue"] = name

    def _note_unknown_groups(self, pair: Value, names: Iterable[str]) -> None:
        """No mistake, since they may be made inside the cluster later."""
        for name in names:
            if name not in self._groups and name not in SYSTEM_IDS:
                hint = suggestion(name, self._groups)
                self._note(f"{pair.place}: {quoted(name)} is not declared under groups{hint}")

    def _nodes(self, text: str) -> str:
        if text.upper() == "ALL":
            return "all"
        if not (names := expand(text)):
            raise QyardError("a queue needs at least one node")
        for name in names:
            if name not in self._workers:
                raise QyardError(f"the cluster has no managed worker {quoted(name)}")
        return ",".join(names)

    def _report(self, value: Value, what: str, near: Iterable[str] = ()) -> None:
        # Most unknown keys are good ones of Slurm's, so only a very close name is worth a hint.
        close = get_close_matches(value.key, near, n=1, cutoff=0.85)
        hint = suggestion(value.key, set(close) - {value.key})
        if value.key.lower() in _SET_BY_IDENTITY:
            self._note(f"{value.place}: {quoted(what)} is not applied; the key 'identity' sets it")
        else:
            self._note(f"{value.place}: {quoted(what)} has no equivalent and is not applied{hint}")

    def _note(self, note: str) -> None:
        if note not in self._notes:
            self._notes.append(note)
