"""Sending a script or an environment once, however many jobs of a request have it."""

from msgspec.structs import replace

from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.validation import check_range
from qyard.wire.requests import Submit

_NO_SCRIPT = -1


def shared(request: Submit) -> Submit:
    """Each job then has the positions of its environment and its script among the texts."""
    texts: dict[bytes, int] = {}
    jobs, uses = [], []
    for job in request.submissions:
        payload = job.payload
        environment, script = texts.setdefault(payload.environment, len(texts)), payload.script
        uses.append(
            (environment, _NO_SCRIPT if script is None else texts.setdefault(script, len(texts)))
        )
        jobs.append(replace(job, payload=replace(payload, environment=b"", script=None)))
    return replace(request, submissions=jobs, texts=list(texts), uses=uses)


def restored(request: Submit) -> Submit:
    check_range("the number of jobs in a request", len(request.uses), 1, bounds.JOBS_PER_REQUEST)
    texts, jobs = request.texts, []
    try:
        for job, (environment, script) in zip(request.submissions, request.uses, strict=True):
            text = None if script == _NO_SCRIPT else texts[script]
            payload = replace(job.payload, environment=texts[environment], script=text)
            jobs.append(replace(job, payload=payload))
    except (IndexError, ValueError):
        raise QyardError("a message is malformed: its jobs do not match its texts") from None
    return replace(request, submissions=jobs, texts=[], uses=[])
