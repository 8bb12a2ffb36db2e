"""scontrol: show and change jobs, nodes, partitions and reservations."""

import re
from collections.abc import Callable, Iterable

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options, ignored
from qyard.dialects.slurm import VERSION, reservations, scontrol_jobs, scontrol_site
from qyard.dialects.slurm.frontend import QUERY, Failure, command, named_cluster
from qyard.dialects.slurm.jobs import parse_target
from qyard.dialects.slurm.scontrol_jobs import ACTIONS, JOB_KEYS
from qyard.dialects.slurm.scontrol_show import ENTITIES, ping, show
from qyard.dialects.slurm.scontrol_site import NODE_KEYS, PARTITION_KEYS, refusing
from qyard.model import bounds
from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable, quoted
from qyard.model.units import parse_duration, parse_integer

GRAMMAR = Grammar(
    "scontrol [OPTION...] COMMAND",
    (
        Option("-o --oneliner", "", "a line for each record"),
        Option("-a --all", "", "all queues, as always"),
        ignored("-d --details", "", "tasks are not placed on particular cores"),
        ignored("-Q --quiet", "", "only errors are reported anyway"),
        ignored("--hide", "", "no queue is hidden"),
        *QUERY,
    ),
)


_RELATIVE_KEYS = ("TimeLimit", *reservations.RELATIVE_KEYS)


def _unsupported(word: str, keys: Iterable[str]) -> Failure:
    return Failure(
        f"Update of this parameter is not supported: {printable(word)}",
        "Request aborted",
        bare=True,
        hint=f"these can be set: {', '.join(keys)}",
        quiet=True,
    )


def _settings(words: list[str], keys: Iterable[str]) -> dict[str, str]:
    """A key may be in any case and cut short. `TimeLimit+=5` is `TimeLimit=+5`."""
    settings = {}
    for word in words:
        match = re.fullmatch(r"([A-Za-z]+)([+-]?)=(.*)", word, re.DOTALL)
        start = match[1].lower() if match else "="
        found = [key for key in keys if key.lower().startswith(start)]
        found = [key for key in found if key.lower() == start] or found
        if not match or len(found) != 1 or (match[2] and found[0] not in _RELATIVE_KEYS):
            raise _unsupported(word, keys)
        settings[found[0]] = match[2] + match[3]
    return settings


def _subject(words: list[str]) -> tuple[str, str, list[str]]:
    """The kind of thing that the words are about, its name, and the other words."""
    if len(words) > 1 and "=" not in words[0]:
        words = [f"{words[0]}={words[1]}", *words[2:]]  # As in "update job 12 ...".
    keys = [word.partition("=")[0].lower() for word in words]
    for kind in ("jobid", "reservationname", "partitionname", "nodename"):
        for at, key in enumerate(keys):
            if len(key) > 2 and kind.startswith(key) and "=" in words[at]:
                return kind, words[at].partition("=")[2], words[:at] + words[at + 1 :]
    raise Failure(hint="say what to change: JobId=, NodeName=, PartitionName= or ReservationName=")


def _update(words: list[str], _: Options, context: Context) -> int:
    kind, name, rest = _subject(words)
    if not (name and rest):
        raise Failure("No changes specified", bare=True)
    if kind == "jobid":
        return scontrol_jobs.update(name, _settings(rest, JOB_KEYS), context)
    if kind == "reservationname":
        return reservations.update(name, _settings(rest, reservations.KEYS[1:]), context)
    if kind == "nodename":
        return scontrol_site.update_nodes(name, _settings(rest, NODE_KEYS), context)
    return scontrol_site.set_partition(name, _settings(rest, PARTITION_KEYS), context, new=False)


def _create(words: list[str], _: Options, context: Context) -> int:
    keys = [words[0], *(word for word in words if "=" in word)]
    if any(key.lower().startswith("res") for key in keys):
        rest = words if "=" in words[0] else words[1:]
        return reservations.create(_settings(rest, reservations.KEYS), context)
    kind, name, rest = _subject(words)
    if kind != "partitionname":
        raise Failure(hint="say what to create: PartitionName=NAME, or reservation")
    return scontrol_site.set_partition(name, _settings(rest, PARTITION_KEYS), context, new=True)


def _delete(words: list[str], _: Options, context: Context) -> int:
    kind, name, rest = _subject(words)
    if kind == "jobid" or rest:
        raise Failure(
            hint="name one thing to delete: PartitionName=, NodeName= or ReservationName="
        )
    if kind == "reservationname":
        return reservations.delete(name, printable(" ".join(words)), context)
    client, partition = context.client, kind == "partitionname"
    with refusing(f"delete_{kind.removesuffix('name')} {printable(' '.join(words))}"):
        (client.remove_queue if partition else client.remove_node)(printable(name))
    return 0


def _write(words: list[str], _: Options, context: Context) -> int:
    if words[0].lower() != "batch_script" or len(words) not in (2, 3):
        raise Failure(hint="the one form is: scontrol write batch_script ID [FILE|-]")
    with refusing("job script retrieval failed"):
        ref = parse_target(words[1]).ref
        script = context.client.payload(ref).script
        if script is None:
            raise QyardError(f"job {ref} runs a command, and has no script")
    path = words[2] if len(words) > 2 else f"slurm-{ref}.sh"
    if path == "-":
        context.stdout.buffer.write(script)
        return 0
    with open(context.path(path), "wb") as file:
        file.write(script)
    context.print(f"batch script for job {ref} written to {printable(path)}")
    return 0


def _version(_: list[str], __: Options, context: Context) -> int:
    context.print(f"slurm {VERSION}")
    return 0


def _takeover(words: list[str], _: Options, context: Context) -> int:
    """The index is that of `SlurmctldHost`."""
    heads = context.client.status().heads
    if len(words) > 1:
        raise Failure("too many arguments for keyword:takeover")
    index = parse_integer(words[0]) if words else 1
    if len(heads) < 2:
        raise Failure("slurm_takeover error: no backup controller defined")
    if index >= len(heads):
        raise Failure(f"takeover: invalid backup controller index ({index})")
    context.client.hand_over(heads[index].head.name)
    return 0


def _reconfigure(_: list[str], __: Options, context: Context) -> int:
    context.client.status()
    context.advise(["there is nothing to reread: settings take effect when they are set"])
    return 0


def _token(words: list[str], _: Options, context: Context) -> int:
    from qyard.client.tokens import DEFAULT_SECONDS

    given = {key.lower(): value for key, _, value in (word.partition("=") for word in words)}
    for key, value in given.items():
        if key not in ("username", "lifespan") or not value:
            hint = "the form is: scontrol token [username=NAME] [lifespan=SECONDS]"
            raise Failure(f"Invalid option: {printable(key)}={printable(value)}", hint=hint)
    lifespan = given.get("lifespan", str(DEFAULT_SECONDS))
    is_longest = lifespan.lower() in ("infinite", "unlimited")
    seconds = bounds.TOKEN_SECONDS if is_longest else parse_duration(lifespan)
    context.advise([f"the token lasts {seconds // 86400} days, as none lasts longer"] * is_longest)
    with refusing("Token generation failed", {Cause.DENIED: "Access/permission denied"}):
        made = context.client.tokens.issue(seconds, printable(given.get("username", "")))
    context.print(f"SLURM_JWT={made.token}")
    return 0


Verb = Callable[[list[str], Options, Context], int]


def _acting(verb: str) -> Verb:
    return lambda words, _, context: scontrol_jobs.act(verb, words, context)


_VERBS: dict[str, Verb] = {
    "show": show,
    "update": _update,
    "create": _create,
    "delete": _delete,
    **{verb: _acting(verb) for verb in ACTIONS},
    "notify": lambda words, _, context: scontrol_jobs.notify(words, context),
    "write": _write,
    "ping": ping,
    "takeover": _takeover,
    "token": _token,
    "version": _version,
    "reconfigure": _reconfigure,
}
_WITHOUT_ARGUMENTS = ("token", "ping", "takeover", "version", "reconfigure")

FIELDS = {
    "Commands": list(_VERBS),
    "`show` knows": list(ENTITIES),
    "`update JobId=` sets": list(JOB_KEYS),
    "`update NodeName=` sets": list(NODE_KEYS),
    "`create` and `update PartitionName=` set": list(PARTITION_KEYS),
    "`create reservation` and `update ReservationName=` set": list(reservations.KEYS),
}


def _scontrol(options: Options, context: Context) -> int:
    commands = f"the commands are {', '.join(_VERBS)}"
    if not options.operands:
        raise Failure(hint=f"there is no interactive mode; {commands}")
    word, *rest = options.operands
    starting = [verb for verb in _VERBS if len(word) > 1 and verb.startswith(word.lower())]
    if word.lower() not in _VERBS and len(starting) != 1:
        hint = f"{quoted(word)} is not supported; {commands}"
        raise Failure(f"invalid keyword: {printable(word)}", bare=True, hint=hint, quiet=True)
    verb = starting[0]
    if not rest and verb not in _WITHOUT_ARGUMENTS:
        where = "update keyword" if verb == "update" else f"keyword:{verb}"
        raise Failure(f"too few arguments for {where}", bare=True)
    named_cluster(options, context)
    return _VERBS[verb](rest, options, context)


main = command(GRAMMAR, _scontrol)
