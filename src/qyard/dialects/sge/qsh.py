"""`qsh`: a job that runs an xterm, which talks to the display by itself."""

import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from qyard.client.jobs import packed
from qyard.command.context import Context
from qyard.dialects.options import Option, Options
from qyard.dialects.sge import interactive, qsub, transport, variables
from qyard.dialects.sge.frontend import grammar, no_operands, run
from qyard.dialects.sge.site import Site
from qyard.model.errors import QyardError
from qyard.model.spec import JobSpec
from qyard.model.task import State
from qyard.model.text import quoted

GRAMMAR = grammar(
    "qsh [OPTION...] [-- XTERM-ARGUMENT...]",
    Option("-display", "DISPLAY", "where the xterm appears, in place of $DISPLAY"),
    *interactive.OPTIONS,
    Option("-X", "", "as without it: the xterm connects to the display by itself"),
)


def main(argv: Sequence[str], context: Context) -> int:
    return run(GRAMMAR, partial(_qsh, "--" in argv), argv, context)


def _qsh(has_arguments: bool, given: Options, context: Context) -> int:
    if not has_arguments:
        no_operands(given)
    options = interactive.gather(given, None, context)
    display = options.text("-display", context.environment.get("DISPLAY", ""))
    if not display:
        raise QyardError("there is no display: set DISPLAY, or give -display")
    progress, site = interactive.Progress(options, context), Site(context.client, starts=True)
    words = ["xterm", "-display", display, *options.operands]
    job = interactive.build(options, None, words, site, context, b"INTERACTIVE")
    environment = variables.environment(options, context) | {"DISPLAY": display}
    if authority := context.environment.get("XAUTHORITY"):
        environment.setdefault("XAUTHORITY", authority)
    payload = replace(job.payload, environment=packed(environment))
    job = replace(job, spec=_near(display, job.spec, site), payload=payload)
    with interactive.submitting(job, context):
        number = context.client.submit(job)
    with qsub.cancelling(number, context):
        progress.submitted(number, job)
        while not ((row := context.client.job(number)[0]).pid or row.outcome):
            time.sleep(0.1)
    if row.outcome and row.outcome.state is not State.COMPLETED:
        raise QyardError(f"job {number} {row.outcome.detail}")
    progress.started(number)
    return 0


def _near(display: str, spec: JobSpec, site: Site) -> JobSpec:
    """On another host, a display such as `:0` would be somebody else's."""
    local = display.rpartition(":")[0] in ("", "unix", "localhost", "127.0.0.1")
    if not (local and site.client.home.is_site):
        return spec
    host = transport.own_host(site)
    if host not in (spec.nodes or [node.name for node in site.status.nodes]):
        raise QyardError(
            f"the display {quoted(display)} is local to this host, where the job cannot run: "
            "give -display HOST:N, or use qrsh -X xterm"
        )
    return replace(spec, nodes=(host,))
