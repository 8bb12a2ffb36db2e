"""`qalter`."""

from collections.abc import Sequence

from qyard.command.context import Context
from qyard.dialects.nqs import frame, job_options, requests
from qyard.dialects.options import Options, Support
from qyard.model.actions import Alter
from qyard.model.indices import Ref

GRAMMAR = frame.grammar(
    "qalter OPTION... ID...", *job_options.OPTIONS, *job_options.OF_DEVICE_REQUESTS
)


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _alter, argv, context)


def _alter(options: Options, context: Context) -> int:
    if not any(given.option.support is Support.HONOURED for given in options.given):
        raise frame.UsageError("nothing to change: give an option, such as -lT 600")
    warnings: list[str] = []
    job_options.fields(options, warnings)  # A wrong value is reported once, and changes nothing.
    context.advise(warnings)

    def alter(ref: Ref) -> None:
        task = requests.live_rows(ref, context)[-1]
        changes = job_options.fields(options, [], task.spec)
        changes |= job_options.output_fields(options, task.array is not None, context)
        for kind in task.spec.output_hosts.keys() & changes.keys():
            changes.setdefault("output_hosts", {}).setdefault(kind, None)
        requests.apply(Alter(changes), ref, context)
        after = context.client.job(ref)[-1].spec.warnings
        context.advise(warning for warning in after if warning not in task.spec.warnings)

    return requests.for_each(options.operands, context, alter)
