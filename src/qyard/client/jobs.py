"""Putting a submission together from the fields of a job."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.indices import Indices, parse_array
from qyard.model.spec import JobSpec, Payload, Submission, pack_environment
from qyard.model.text import quoted
from qyard.model.validation import check_length

Text = str | bytes | os.PathLike[str]

TEXT_FIELDS = {"name", "directory", "command", "stdin", "stdout", "stderr", "shell"}

_SHOWN_BYTES = 200
_BOM = b"\xef\xbb\xbf"

_last_packed: tuple[dict[Any, Any], bytes] = {}, b""


def job_of_fields(
    argv: Sequence[Text] = (),
    *,
    script: str | bytes | None = None,
    environment: Mapping[str, str] | None = None,
    array: str | tuple[Indices, ...] = (),
    hold: bool = False,
    **fields: Any,
) -> Submission:
    """A job that runs a command, or a script with `argv` as its arguments.

    `fields` are those of `JobSpec`, where text may be given as `str`. Unless they say otherwise
    the job has this process's directory and environment, and writes `qyard-ID.out`.
    """
    if isinstance(argv, str | bytes):
        raise QyardError("give the command as a list of words")
    try:
        words = tuple(map(os.fsencode, argv))
    except TypeError:
        raise QyardError("each word of the command must be a text or a path") from None
    indices, throttle = parse_array(array) if array and isinstance(array, str) else (array or (), 0)
    for field in TEXT_FIELDS & fields.keys():
        fields[field] = os.fsencode(fields[field])
    fields["directory"] = checked_directory(fields.get("directory", b"."))
    if script is None:
        fields.setdefault("name", default_name(words[0] if words else b""))
        fields.setdefault("command", command_summary(words))
    fields.setdefault("name", b"script")
    fields.setdefault("throttle", throttle)
    if not fields.get("attached"):
        fields.setdefault("stdout", b"qyard-{job}_{index}.out" if array else b"qyard-{job}.out")
    payload = Payload(
        argv=words,
        script=None if script is None else os.fsencode(script),
        environment=packed(os.environ if environment is None else environment),
    )
    return Submission(JobSpec(**fields), payload, indices, ("user",) if hold else ())


def check_needs(job: Submission, spelling: Callable[[str], str] = str) -> None:
    """Refuse an option that has no effect without another. `spelling` gives the caller's names."""
    spec = job.spec
    for option, is_given, needed, is_met in (
        ("retry_memory_factor", spec.retry_memory_factor > 1, "retries", spec.retries),
        ("retry_time_factor", spec.retry_time_factor > 1, "retries", spec.retries),
        ("mail_to", spec.mail_to, "mail_events", spec.mail_events),
        ("throttle", spec.throttle, "array", job.array),
    ):
        if is_given and not is_met:
            raise QyardError(f"{spelling(option)} needs {spelling(needed)}")


def mended_script(text: bytes) -> tuple[bytes, list[str]]:
    """From a script as people save it to one that runs, with a warning for each change."""
    warnings = []
    if text.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise QyardError("the script is saved as UTF-16, which no shell reads: save it as UTF-8")
    if b"\0" in text[:256].partition(b"\n")[0]:
        raise QyardError("the script is a binary file, or text in UTF-16, and not a script")
    check_length("script", len(text), bounds.SCRIPT_BYTES)
    if text.startswith(_BOM):
        text = text.removeprefix(_BOM)
        warnings.append("the script starts with a byte order mark, which was removed")
    # A script with NUL bytes carries an archive, in which every byte counts.
    if b"\r" in text and b"\0" not in text:
        converted = text.replace(b"\r\n" if b"\n" in text else b"\r", b"\n")
        if converted != text:
            warnings.append("the script has Windows or Mac line ends, which were converted")
        text = converted
    if not text.strip():
        raise QyardError("the script is empty")
    return text, warnings


def packed(environment: Mapping[str, str]) -> bytes:
    """The many jobs that share an environment get the very same bytes, and pay for it once."""
    global _last_packed
    # Going through `os.environ` itself would take longer than all the rest of a submission.
    given = vars(environment)["_data"] if environment is os.environ else environment
    last = _last_packed
    if given != last[0]:
        last = _last_packed = dict(given), _packed(given)
    return last[1]


def _packed(environment: Mapping[Any, Any]) -> bytes:
    try:
        variables = {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}
    except TypeError:
        raise QyardError("the names and values of the environment must be texts") from None
    for name, value in variables.items():
        if not name or b"=" in name or b"\0" in name + value:
            raise QyardError(f"{quoted(name)} cannot be passed on as an environment variable")
    result = pack_environment(variables)
    check_length("environment", len(result), bounds.ENVIRONMENT_BYTES)
    return result


def checked_directory(path: bytes) -> bytes:
    if path == b".":
        with suppress(FileNotFoundError):
            return os.getcwdb()
    if not os.path.isdir(path):
        raise QyardError(f"the directory {quoted(path, 200)} does not exist")
    # Collapsing "link/.." as text would name another directory.
    return os.path.realpath(path) if b".." in path else os.path.abspath(path)


def default_name(path: bytes) -> bytes:
    return os.path.basename(path)[:_SHOWN_BYTES] or b"job"


def command_summary(words: Sequence[bytes]) -> bytes:
    line = b" ".join(words)
    return line if len(line) <= _SHOWN_BYTES else line[:_SHOWN_BYTES] + b"..."
