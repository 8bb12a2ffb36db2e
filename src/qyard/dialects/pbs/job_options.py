"""The options that `qsub` and `qalter` share, and the fields of a job that they set."""

import os
import re
import time
from typing import Any

from qyard.command.context import Context
from qyard.dialects import posix
from qyard.dialects.environment import login
from qyard.dialects.options import Given, Option, Options, Problem, ignored
from qyard.dialects.pbs import depend
from qyard.dialects.pbs.resources import Request
from qyard.formats.accounting_fields import MPIPROCS_LABEL, PROJECT_LABEL
from qyard.model.errors import QyardError
from qyard.model.spec import JobSpec
from qyard.model.text import printable, quoted, suggestion
from qyard.model.units import parse_flag, parse_integer

OPTIONS = (
    Option("-N", "NAME", "the job's name"),
    Option("-l", "RESOURCE=VALUE,...", "what it needs; may be repeated"),
    Option("-o", "PATH", "the file or directory for stdout, perhaps as HOST:PATH"),
    Option("-e", "PATH", "the file or directory for stderr, perhaps as HOST:PATH"),
    Option("-j", "oe|eo|n", "join both streams in the file of the first"),
    Option("-k", "oed|n", "write these streams on the node; without d, in the home"),
    Option("-a", "TIME", "start no earlier than [[[[CC]YY]MM]DD]hhmm[.SS]"),
    Option("-p", "PRIORITY", "from -1024 to 1023"),
    Option("-r", "y|n", "whether it may be run again; y unless given"),
    Option("-m", "abe|n", "mail when it fails, begins or ends"),
    Option("-M", "ADDRESS,...", "who gets the mail"),
    Option("-n", "", "share its nodes with no other job"),
    Option("-u", "USER", "must be the caller"),
    Option("-A", "ACCOUNT", "the account to charge, in place of your default"),
    Option("-P", "PROJECT", "is kept and shown; without -A it is the account"),
    Option("-W", "ATTRIBUTE=VALUE,...", "depend, block, stagein, stageout, umask, max_run_subjobs"),
    ignored("-c", "INTERVAL", "jobs are not checkpointed"),
    ignored("-R", "oe", "output files are always kept"),
)

_REFUSED_ATTRIBUTES = {
    "sandbox": "a job starts in the home directory; it has a private $TMPDIR",
    "interactive": "use -I",
    "x": "of Moab's extensions there are only advres and naccesspolicy",
}


class Attributes:
    """`fields` has only those of `JobSpec` that an option named."""

    def __init__(self, options: Options, context: Context, before: JobSpec | None = None) -> None:
        self.request = Request(options.all("-l"))
        self.fields: dict[str, Any] = self.request.fields(before)
        self.warnings = self.request.warnings
        self.labels: dict[str, bytes] = {}
        self.block = False
        self.staged: dict[str, list[str]] = {"stagein": [], "stageout": []}
        self.depend = depend.Depend()
        if self.request.mpiprocs:
            self.labels[MPIPROCS_LABEL] = b"%d" % self.request.mpiprocs
        for name, field, parse in (
            ("-N", "name", _name),
            ("-a", "start_after", lambda text: posix.moment(text, time.time())),
            ("-p", "priority", lambda text: parse_integer(text, -1024, 1023)),
            ("-A", "account", printable),
            ("-r", "rerunnable", parse_flag),
            ("-m", "mail_events", posix.mail_events),
            ("-M", "mail_to", lambda text: tuple(posix.split_list(text))),
            ("-n", "exclusive", lambda _: True),
        ):
            if given := options.last(name):
                self.fields[field] = given.parsed(parse)
        if given := options.last("-P"):
            self.labels[PROJECT_LABEL] = os.fsencode(given.value)
            if not before or before.account.encode() in (b"", before.labels.get(PROJECT_LABEL)):
                self.fields.setdefault("account", printable(given.value))
        if (given := options.last("-m")) and "j" in given.value:
            self.warnings.append(given.warning("j is ignored: an array gets one mail at each end"))
        if (given := options.last("-u")) and given.value.partition("@")[0] != login(context).user:
            raise given.error("a job runs as the user who submits it", Problem.REFUSED)
        for given in options.all("-W"):
            for item in re.split(r",\s*(?=\w+=)", given.value):
                name, _, value = item.partition("=")
                try:
                    self._attribute(name.strip(), value.strip("\"' "), given)
                except QyardError as error:
                    raise given.error(str(error)) from None

    @property
    def needs_qsub(self) -> bool:
        return self.block or any(self.staged.values()) or bool(self.depend.before or self.depend.on)

    def _attribute(self, name: str, value: str, given: Given) -> None:
        if name == "depend":
            self.depend = depend.parse(value)
            self.fields["dependencies"] = tuple(dict.fromkeys(self.depend.after))
        elif name == "block":
            self.block = parse_flag(value)
        elif name in self.staged:
            self.staged[name] += filter(str.strip, value.split(","))
        elif name == "umask":
            if not re.fullmatch("0?[0-7]{1,3}", value):
                raise QyardError(f"{quoted(value)} is not a umask such as 022")
            self.fields["umask"] = int(value, 8)
        elif name == "max_run_subjobs":
            self.fields["throttle"] = parse_integer(value)
        elif name == "group_list":
            self.warnings.append(
                given.warning("group_list is ignored: a job has its user's groups")
            )
        elif (name, value.lower()) == ("x", "naccesspolicy:singlejob"):
            self.fields["exclusive"] = True
        elif name == "x" and (named := re.fullmatch(r"(?i:(?:flags:)?advres):([\w.-]+)", value)):
            self.fields["reservation"] = named[1]
        elif name in _REFUSED_ATTRIBUTES:
            item = quoted(f"{name}={value}")
            raise QyardError(f"{item} is not supported: {_REFUSED_ATTRIBUTES[name]}")
        else:
            hint = suggestion(
                name, ("depend", "block", "stagein", "stageout", "umask", "max_run_subjobs")
            )
            raise QyardError(f"Undefined attribute {quoted(name)}{hint}")


def _name(text: str) -> bytes:
    name = text.removeprefix("=")
    if not name:
        raise QyardError("the name is empty")
    if "/" in name:
        raise QyardError(f"a job's name cannot hold '/': write {quoted(name.replace('/', '_'))}")
    return os.fsencode(name)
