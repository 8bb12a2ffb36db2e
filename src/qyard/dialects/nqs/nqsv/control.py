"""`qdel`, `qhold` and `qrls`."""

from collections.abc import Sequence

from qyard.command.context import Context
from qyard.dialects.nqs import frame
from qyard.dialects.nqs.control import release
from qyard.dialects.nqs.requests import apply, for_each
from qyard.dialects.options import Options
from qyard.model import actions
from qyard.model.indices import Ref

GRAMMARS = {name: frame.grammar(f"{name} ID...") for name in ("qdel", "qhold", "qrls")}


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMARS[context.command], _control, argv, context)


def _control(options: Options, context: Context) -> int:
    def step(ref: Ref) -> None:
        if context.command == "qrls":
            release(ref, context)
        elif context.command == "qhold":
            apply(actions.PutOnHold(), ref, context)
        else:
            apply(actions.Cancel(), ref, context)
            context.print(f"Request {ref} was deleted.")

    return for_each(options.operands, context, step)
