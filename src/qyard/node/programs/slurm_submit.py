"""Submits one job to a real Slurm. It gives a receipt only if it is sure what has happened."""

import re

import msgspec

from qyard.model.errors import QyardError
from qyard.model.overflow import Handover, Receipt
from qyard.model.spec import Payload, unpack_environment
from qyard.model.text import quoted
from qyard.node.errand import request_of
from qyard.node.slurm import options, script
from qyard.node.slurm.shell import OutOfReach, Reply, Shell, join, quote
from qyard.wire.shepherd import Run

_NEVER_SENT = re.compile(r"Unable to contact slurm controller \(connect failure\)")
_PERHAPS_SENT = re.compile(
    r"timed out|Zero Bytes|(send|receive|shutdown|communication\w*) (failure|error)|Broken pipe"
    r"|Connection reset|Unexpected (message|missing)|Insane message|Header lengths"
    r"|Transport endpoint|Protocol authentication|Unable to contact",
    re.I,
)
"""sbatch says so too when the controller has taken the job and its answer went astray."""
_PASSING = re.compile(
    r"MaxSubmit|SubmitJobs|temporarily|try again|partition not available|standby mode", re.I
)


def main(run: Run) -> bytes:
    handover = request_of(run, Handover)
    try:
        shell = Shell(handover.slurm, unpack_environment(run.payload.environment))
    except OutOfReach as error:
        return msgspec.msgpack.encode(Receipt("unreachable", str(error)))
    with shell:
        return msgspec.msgpack.encode(_submit(handover, run.payload, shell))


def _submit(handover: Handover, payload: Payload, shell: Shell) -> Receipt:
    try:
        words = options.for_job(handover, payload, shell.there)
        text = script.for_job(handover, payload, shell)
        _prepare(handover, shell)
    except QyardError as error:
        return Receipt("unreachable" if isinstance(error, OutOfReach) else "refused", str(error))
    before = b"umask %03o; printf %%s %s |" % (handover.task.spec.umask, quote(text))
    return _receipt(shell.call("sbatch", *words, before=before))


def _prepare(handover: Handover, shell: Shell) -> None:
    directory = shell.there(handover.task.spec.directory)
    if shell.run(b"cd -- %s" % quote(directory)).status:
        raise QyardError(f"there is no directory {quoted(directory, 200)} there to run the job in")
    if folders := [shell.there(each) for each in options.output_directories(handover.task)]:
        made = shell.run(b"mkdir -p -- %s" % join(folders))
        if made.status:
            raise QyardError(made.complaint)


def _receipt(reply: Reply) -> Receipt:
    if ids := re.findall(rb"^([0-9]{1,15})(?:;.*)?$", reply.output, re.M):
        return Receipt("accepted", job=int(ids[-1]))
    said = re.sub(r"sbatch: (error: )?(Batch job submission failed: )?", "", reply.complaint)
    if _NEVER_SENT.search(said):
        return Receipt("unreachable", said)
    if not reply.status or 128 < reply.status < 255 or not said or _PERHAPS_SENT.search(said):
        raise QyardError(said or f"sbatch exited with {reply.status}, and named no job")
    return Receipt("later" if _PASSING.search(said) else "refused", said)
