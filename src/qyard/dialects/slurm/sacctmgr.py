"""sacctmgr: accounts, their users and limits, and QOS."""

import shlex
from collections.abc import Sequence

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options
from qyard.dialects.slurm import report, sacctmgr_list
from qyard.dialects.slurm.clauses import Clauses, keyword
from qyard.dialects.slurm.frontend import STANDARD, Failure, command
from qyard.dialects.slurm.sacctmgr_edit import VERBS, Proposal, propose
from qyard.dialects.slurm.sacctmgr_list import Books
from qyard.formats import sacctmgr_dump, slurm_limits
from qyard.formats.declaration import amendments
from qyard.model import bounds
from qyard.model.account_edits import edits_between
from qyard.model.accounts import Accounts
from qyard.model.errors import Cause, QyardError
from qyard.model.text import counted, printable, quoted, unknown
from qyard.model.validation import check_length

GRAMMAR = Grammar(
    "sacctmgr [OPTION...] VERB ENTITY [NAME...] [where KEY=VALUE...] [set KEY=VALUE...]",
    (
        *report.OPTIONS,
        Option("-s --associations", "", "with the columns of associations"),
        Option("-i --immediate", "", "change without asking"),
        Option("-r --readonly", "", "refuse to change anything"),
        Option("-Q --quiet", "", "do not tell what was changed"),
        *STANDARD,
    ),
)
FIELDS = {
    "Entities of `list`": list(sacctmgr_list.DEFAULT_FIELDS),
    **{f"Entities of `{verb}`": list(entities) for verb, entities in VERBS.items()},
    "Settings of an association": slurm_limits.ASSOCIATION_KEYS,
}

_VERBS = {
    **dict.fromkeys(("show", "list"), "list"),
    **dict.fromkeys(("add", "create"), "add"),
    **dict.fromkeys(("modify", "update"), "modify"),
    **dict.fromkeys(("delete", "remove"), "delete"),
    "dump": "dump",
    "load": "load",
}
_NOTHING = {"modify": " Nothing modified", "delete": " Nothing deleted"}
_DENIED = (
    "sacctmgr: error: Your user doesn't have privilege to perform this action",
    " Error with request: Access/permission denied",
)


def _sacctmgr(options: Options, context: Context) -> int:
    if options.operands:
        return _run(options.operands, options, context)
    status = 0
    while line := _ask(context, "sacctmgr: " * context.stdin.isatty()):
        try:
            words = shlex.split(line, comments=True)
            if words and keyword(words[0], ("exit", "quit")):
                break
            status |= _run(words, options, context) if words else 0
        except (QyardError, ValueError) as error:
            (error if isinstance(error, Failure) else Failure(hint=str(error))).tell(context)
            status = 1
    return status


def _ask(context: Context, prompt: str) -> str:
    context.stdout.write(prompt)
    context.stdout.flush()
    return context.stdin.readline(bounds.ARGUMENT_BYTES)


def _run(words: Sequence[str], options: Options, context: Context) -> int:
    verb = _VERBS.get(keyword(words[0], _VERBS))
    if verb is None:
        hint = f"{quoted(words[0])} is not one of {', '.join(_VERBS)}"
        raise Failure(f"invalid keyword: {printable(words[0][:200])}", bare=True, hint=hint)
    if verb == "list":
        return sacctmgr_list.show(words[1:], options, context)
    if verb == "dump":
        return _dump(Clauses(words[1:], ("names", "clusters", "file")), context)
    if "--readonly" in options:
        raise Failure("Can't run this command in readonly mode.", bare=True)
    try:
        if verb == "load":
            clauses = Clauses(words[1:], ("names", "clusters", "file"), ("clean",))
            proposal = _load(clauses, context)
        else:
            proposal = propose(verb, words[1:], Books(context))
        if not proposal.edits:
            own = verb == "add" and keyword(words[1], VERBS[verb]) == "clusters"
            context.print(*proposal.lines if own else [_NOTHING.get(verb, " Nothing new added.")])
            return int(verb != "load")
        return _commit(proposal, options, context)
    except QyardError as error:
        if error.cause is Cause.DENIED:
            raise Failure(*_DENIED, bare=True, hint=str(error)) from None
        raise


def _commit(proposal: Proposal, options: Options, context: Context) -> int:
    asks, accounts = "--immediate" not in options, context.client.accounts
    cancelled = accounts.edit(proposal.edits, dry_run=asks).cancelled
    if asks or "--quiet" not in options:
        context.print(*proposal.lines)
        if cancelled:
            context.print(f" Cancelling {counted(len(cancelled), 'job')}")
    if asks:
        answer = _ask(context, "Would you like to commit changes?\n(N/y): ")
        if answer.strip().lower() not in ("y", "yes"):
            context.print(" Changes Discarded")
            return 1
        accounts.edit(proposal.edits)
    return 0


def _dump(clauses: Clauses, context: Context) -> int:
    books = Books(context)
    if not clauses.allows(books.cluster, "names", "clusters"):
        raise unknown("cluster", ",".join(clauses.listed("names", "clusters")), [books.cluster])
    path = clauses.given.get("file") or f"{books.cluster}.cfg"
    with open(context.path(path), "w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in sacctmgr_dump.write(books.accounts, books.cluster))
    return 0


def _load(clauses: Clauses, context: Context) -> Proposal:
    """The file's own name for its cluster does not count: there is one."""
    books, path = Books(context), clauses.given.get("file") or clauses.given.get("names")
    if not path:
        raise QyardError("name the file: sacctmgr load FILE [clean]")
    if not clauses.allows(books.cluster, "clusters"):
        raise unknown("cluster", clauses.given["clusters"], [books.cluster])
    with open(context.path(path), encoding="utf-8", errors="replace") as file:
        text = file.read(bounds.ACCOUNTS_BYTES + 1)
    check_length("file", len(text), bounds.ACCOUNTS_BYTES)
    base = Accounts.initial() if "clean" in clauses.flags else books.accounts
    base.qos = books.accounts.qos
    wanted = edits_between(books.accounts, sacctmgr_dump.read(text, printable(path), base))
    changes = context.client.accounts.edit(wanted, dry_run=True).amendments
    return Proposal(wanted, [f" {amendments.line(each)}" for each in changes])


main = command(GRAMMAR, _sacctmgr)
