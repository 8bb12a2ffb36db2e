"""From options to the fields of a spec: those of a new job, or the changes to a queued one."""

import os
from typing import Any

from msgspec.structs import replace

from qyard.command.context import Context
from qyard.dialects.environment import login
from qyard.dialects.options import Given, Options
from qyard.dialects.sge import labels, paths, placement, resources
from qyard.dialects.sge.frontend import bad_value, items, listed, unable
from qyard.dialects.sge.site import Site
from qyard.dialects.sge.values import parse_date, reservation_name, split_pairs
from qyard.model.errors import QyardError
from qyard.model.spec import Condition, Dependency, JobSpec
from qyard.model.text import printable, quoted
from qyard.model.units import parse_integer

SIGUSR2 = 12
EXIT_AGAIN, EXIT_ERROR = 99, 100
MAIL_EVENTS = {"b": "start", "e": "end", "a": "fail"}

_NOT_IN_NAMES = {
    ":": "Colon (':')",
    "@": "At ('@')",
    "\\": "Backslash ('\\')",
    "*": "Asterisk ('*')",
    "?": "Questionmark ('?')",
    "\n": "Return ('\\n')",
    "\t": "Tabulator ('\\t')",
}


def invalid_argument(given: Given, expected: str) -> QyardError:
    original = f'qsub: invalid option argument "{given.spelling} {printable(given.value)}"'
    return bad_value(given, f"{quoted(given.value)} is not {expected}", original, 7)


def is_yes(options: Options, name: str, default: bool = False) -> bool:
    given = options.last(name)
    if given and given.value.lower() not in ("y", "yes", "n", "no"):
        raise invalid_argument(given, "y or n")
    return given.value[0] in "yY" if given else default


class Request:
    """`apply` gives the spec with the options applied; what they do not mention stays."""

    def __init__(self, options: Options, array: bool, site: Site, context: Context) -> None:
        self.warnings: list[str] = []
        self._options, self._array = options, array
        self._site, self._context = site, context
        self._labels: dict[str, bytes] = {}
        self._fields: dict[str, Any] = {}

    def apply(self, spec: JobSpec) -> JobSpec:
        self._labels, self._fields = dict(spec.labels), {}
        self._name()
        self._start()
        self._streams(replace(spec, **self._fields))
        self._resources(spec)
        self._account(spec)
        self._order()
        self._dependencies(spec)
        self._mail()
        self._context_variables()
        return replace(spec, labels=self._labels, **self._fields)

    def _remember(self, label: str, text: str) -> None:
        if text:
            self._labels[label] = os.fsencode(text)
        else:
            self._labels.pop(label, None)

    def _recall(self, label: str) -> str:
        return os.fsdecode(self._labels.get(label, b""))

    def _name(self) -> None:
        if not (given := self._options.last("-N")):
            return
        name = given.value
        if "/" in name:
            original = "qsub: argument to -N option must not contain / "
            raise bad_value(given, "a job's name may not hold '/'", original, 2)
        if char := next((char for char in name if char in _NOT_IN_NAMES), None):
            original = unable(f"{_NOT_IN_NAMES[char]} not allowed in objectname")
            raise bad_value(given, f"a job's name may not hold {quoted(char)}", original)
        if name[:1].isdigit():
            reason = f'"{printable(name)}" is not a valid object name (cannot start with a digit)'
            message = "a job's name may not start with a digit"
            raise bad_value(given, message, unable(f"denied: {reason}"))
        self._fields["name"] = os.fsencode(name)

    def _start(self) -> None:
        options, context = self._options, self._context
        if given := options.last("-cwd", "-wd"):
            directory = given.parsed(lambda text: paths.directory(text or ".", context))
            self._fields["directory"] = self._labels[labels.CWD] = directory
        if given := options.last("-S"):
            shell = given.parsed(paths.without_host)
            self._fields["shell"] = self._labels[labels.SHELL] = os.fsencode(shell)
        if "-notify" in options:
            self._fields["stop_signal"] = SIGUSR2
        if "-r" in options:
            self._fields["rerunnable"] = is_yes(options, "-r")
            self._remember(labels.RESTART, "y" if self._fields["rerunnable"] else "n")

    def _streams(self, spec: JobSpec) -> None:
        options, context = self._options, self._context
        for name, label in (("-o", labels.STDOUT), ("-e", labels.STDERR), ("-i", labels.STDIN)):
            if given := options.last(name):
                self._remember(label, given.parsed(paths.without_host))
        if "-j" in options:
            self._remember(labels.MERGE, "y" * is_yes(options, "-j"))

        def output(label: str, letter: bytes) -> bytes:
            text = self._recall(label)
            return paths.output(text, letter, spec.name, spec.directory, self._array, context)

        if "-o" in options:
            self._fields["stdout"] = output(labels.STDOUT, b"o")
        if options.last("-e", "-j"):
            merged = self._recall(labels.MERGE)
            self._fields["stderr"] = b"" if merged else output(labels.STDERR, b"e")
        if "-i" in options:
            self._fields["stdin"] = paths.template(self._recall(labels.STDIN), self._array, context)

    def _resources(self, spec: JobSpec) -> None:
        options, site = self._options, self._site
        hard: dict[str, str] = {}
        soft: dict[str, str] = {}
        queues, wished = None, False
        for given in options.all("-hard", "-soft", "-l", "-q"):
            if given.spelling in ("-hard", "-soft"):
                wished = given.spelling == "-soft"
            elif wished:
                self.warnings.append(given.warning("a soft request has no effect on placement"))
                if given.spelling == "-l":
                    soft |= resources.split(given.value)
                    self._remember(labels.SOFT, resources.join(soft))
                else:
                    self._remember(labels.SOFT_QUEUES, given.value)
            elif given.spelling == "-l":
                hard |= resources.read(given, site, self.warnings)
            else:
                queues = given
                self._remember(labels.HARD_QUEUES, ",".join(items(given.value)))
        offered = placement.offered_by_queues(hard, site)
        if queues or offered or hard.keys() & {"qname", "hostname"}:
            self._fields |= placement.place(queues, hard, site, self.warnings)
        parallel = options.last("-pe")
        if not (hard or parallel):
            return
        hard = hard or resources.requested(spec)
        hard = resources.with_defaults(hard, site) if parallel else hard
        self._remember(labels.HARD, resources.join(hard))
        offered = placement.offered_by_queues(hard, site)
        hard = {name: value for name, value in hard.items() if name not in offered}
        slots, layout, features = spec.cpus or 1, spec.layout, resources.features_among(hard, site)
        if parallel:
            wanted = replace(spec, **self._fields | resources.spec_fields(hard, 1, features))
            name, slots = placement.parallel_environment(parallel, wanted, site)
            layout = placement.arrangement(name, slots, site)
            self._remember(labels.ENVIRONMENT, name)
            self._remember(labels.SLOT_RANGE, parallel.values[1])
        self._fields |= resources.spec_fields(hard, slots, features)
        if layout:
            self._fields |= placement.spread(layout, self._fields)
        self._fields["resources"] |= resources.once_for_a_job(hard, site)
        self._fields["resources"] |= placement.counted(
            self._recall(labels.ENVIRONMENT), slots, site
        )

    def _account(self, spec: JobSpec) -> None:
        site = self._site
        if not self._options.last("-A", "-P"):
            return
        has_projects = site.running and site.status.settings.account_users
        if given := self._options.last("-A"):
            if spec.account in ("", labels.account(spec)) and not has_projects:
                self._fields["account"] = printable(given.value)
            self._remember(labels.ACCOUNT, given.value)
        if given := self._options.last("-P"):
            if has_projects and given.value not in (
                "NONE",
                *site.client.accounts.get().associations,
            ):
                original = unable(
                    f'job rejected: project "{printable(given.value)}" does not exist'
                )
                raise bad_value(given, "qconf -sprjl lists the projects", original)
            self._fields["account"] = "" if given.value == "NONE" else printable(given.value)

    def _order(self) -> None:
        options = self._options
        if given := options.last("-p"):
            try:
                self._fields["priority"] = parse_integer(given.value, -1023, 1024)
            except QyardError as error:
                original = (
                    f'qsub: invalid priority "{printable(given.value)}".  '
                    "Must be an integer from -1023 to 1024"
                )
                raise bad_value(given, str(error), original, 7) from None
        if given := options.last("-a"):
            try:
                self._fields["start_after"] = max(parse_date(given.value), 0)
            except QyardError as error:
                original = (
                    "\nInvalid format of date/hour-minute field.\n"
                    f'qsub: Wrong date/time format "{printable(given.value)}" '
                    "specified to -a option"
                )
                raise bad_value(given, str(error), original, 7) from None
        if given := options.last("-ar"):
            self._fields["reservation"] = reservation_name(given.value)
        if given := options.last("-tc"):
            self._fields["throttle"] = given.parsed(parse_integer)
            if not self._array:
                original = unable('invalid "task concurrency" value in job request')
                raise bad_value(given, "this is only for an array (-t)", original)
        if "-R" in options:
            self._remember(labels.RESERVE, "y" * is_yes(options, "-R"))

    def _dependencies(self, spec: JobSpec) -> None:
        options = self._options
        if not options.last("-hold_jid", "-hold_jid_ad"):
            return
        from qyard.dialects.sge.selection import live_ids

        if (given := options.last("-hold_jid_ad")) and not self._array:
            reason = 'Can only specify "-hold_jid_ad" option with an array job (using "-t" option)'
            raise bad_value(given, "this is only for an array (-t)", unable(reason))
        wanted = list(spec.dependencies)
        for name, condition in (
            ("-hold_jid", Condition.ENDED),
            ("-hold_jid_ad", Condition.EACH_ENDED),
        ):
            if name in options:
                words = listed(options, name)
                if self._site.running:
                    jobs = live_ids(self._site.client, words, login(self._context).user)
                else:
                    jobs = [int(word) for word in words if word.isdecimal() and len(word) < 16]
                    if len(jobs) < len(words):
                        raise QyardError(f"{name}: only a running cluster can look up a job's name")
                wanted = [each for each in wanted if each.condition is not condition]
                wanted += (Dependency(condition, job) for job in jobs)
        self._fields["dependencies"] = tuple(wanted)
        if "-hold_jid" in options:
            self._remember(labels.PREDECESSORS, ",".join(listed(options, "-hold_jid"))[:4096])

    def _mail(self) -> None:
        if given := self._options.last("-m"):
            letters = given.value.replace(",", "")
            if not letters or set(letters) - set("beasn"):
                original = (
                    f'qsub: Wrong mail options list format "{printable(given.value)}" '
                    "specified to -m option"
                )
                raise bad_value(given, "give some of the letters b, e, a, s and n", original, 7)
            if "s" in letters:
                self.warnings.append(given.warning("no mail is sent at a suspension"))
            events = (event for letter, event in MAIL_EVENTS.items() if letter in letters)
            self._fields["mail_events"] = tuple(events)
        if given := self._options.last("-M"):
            self._fields["mail_to"] = tuple(items(given.value))

    def _context_variables(self) -> None:
        for given in self._options.all("-ac", "-sc", "-dc"):
            if given.spelling == "-sc":
                for label in [label for label in self._labels if label.startswith(labels.CONTEXT)]:
                    del self._labels[label]
            for name, value in split_pairs(given.value):
                label = labels.CONTEXT + printable(name)
                if given.spelling == "-dc":
                    self._labels.pop(label, None)
                else:
                    self._labels[label] = os.fsencode(value or "")
