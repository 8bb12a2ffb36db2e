"""How the native commands have a dialect read a script."""

from collections.abc import Sequence
from typing import Protocol

from qyard.command.context import Context
from qyard.command.scripts import Script
from qyard.model.indices import Indices
from qyard.model.spec import Submission


class ScriptReader(Protocol):
    def __call__(
        self, script: Script, arguments: Sequence[str], array: tuple[Indices, ...], context: Context
    ) -> Submission:
        """The job that the dialect's submit command would queue if it were given no options.

        `array`, unless empty, stands in for the script's own. No cluster need be running. The
        caller may then replace fields of the spec, so variables should refer to facts like
        `{cpus}` and `{name}` rather than repeat their values.
        """
