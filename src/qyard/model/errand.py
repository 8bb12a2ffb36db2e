"""Work that takes no CPU of a node, done on a named host as a job's owner."""

from msgspec import Struct

ANSWER_BYTES = 1 << 16


class Errand(Struct, frozen=True, omit_defaults=True, gc=False):
    """It is part of a row, so every user can read it."""

    purpose: str
    """Tells the engine what to do once it has ended."""
    program: str = ""
    """A module of `node.programs`, which runs in a fork of the warm runner."""
    argv: tuple[bytes, ...] = ()
    """Or a command. It gets nothing of the job's environment."""
    variables: dict[bytes, bytes] = {}
    request: bytes = b""
    """What the program is to do; a command has it on stdin."""
    urgent: bool = False
    """Something that already runs waits for it, so no limit holds it back."""
    parent: int = 0
    """The job that it was made for. Without one, it is itself a job that a user submitted."""
    parent_index: int = 0

    @property
    def made_for(self) -> tuple[int, int]:
        return self.parent, self.parent_index
