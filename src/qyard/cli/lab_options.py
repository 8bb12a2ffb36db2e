"""What the verbs of `qyard lab` share: the global options, and naming clusters and nodes."""

import re
from argparse import Namespace
from collections.abc import Sequence

from qyard.cli.parser import Parser, Verb, checked, dispatch
from qyard.command.context import Context
from qyard.formats.hostlist import expand
from qyard.formats.sind_model import DEFAULT_NAME, DEFAULT_REALM, parse_label
from qyard.lab.cluster import Lab, Labs
from qyard.lab.node import Node


def _leading_globals(argv: Sequence[str]) -> int:
    """How many of the first words are global options."""
    count = 0
    while count < len(argv) and re.fullmatch(r"-v+|--verbose|--realm(=.*)?", argv[count]):
        count += 2 if argv[count] == "--realm" else 1
    return count


def group(name: str, about: str, verbs: dict[str, Verb]) -> Verb:
    """Verbs of which none is the default, and before which global options may stand."""
    command = f"lab {name}".strip()

    def run(argv: Sequence[str], context: Context) -> int:
        argv = argv or ["--help"]
        count = _leading_globals(argv)
        verb, rest = argv[count : count + 1], argv[count + 1 :]
        if not verb or (verb[0].startswith("-") and verb[0] not in ("-h", "--help")):
            context.warn(f"qyard {command}: first give one of {', '.join(verbs)}")
            return 2
        return dispatch(command, verbs, [*verb, *argv[:count], *rest], context)

    return run, about


class LabParser(Parser):
    def __init__(
        self, command: str, context: Context, about: str, *examples: str, usage: str | None = None
    ) -> None:
        super().__init__(f"lab {command}", context, about, *examples, usage=usage)
        self.labs = Labs.find(context.environment)
        self.add_argument("--realm", type=checked(parse_label), help="a set of clusters (sind)")
        self.add_argument("-v", "--verbose", action="count", help="report each step of a change")

    def add_cluster(self) -> None:
        label = checked(parse_label)
        self.add_argument("cluster", nargs="?", type=label, metavar="CLUSTER", help="its name")

    def add_nodes(self) -> None:
        about = "such as worker-0 or controller,worker-[0-2].dev"
        self.add_argument("nodes", nargs="+", type=checked(expand), metavar="NODES", help=about)

    def parse(self, argv: Sequence[str]) -> Namespace:
        self._options = super().parse(argv)
        return self._options

    @property
    def realm(self) -> str:
        return self._options.realm or DEFAULT_REALM

    @property
    def cluster(self) -> str:
        return self._options.cluster or DEFAULT_NAME

    def lab(self) -> Lab:
        return self.labs.open(self.cluster, self.realm)

    def _locate(self, name: str) -> tuple[str, str]:
        node, _, cluster = name.removesuffix(f".{self.realm}.sind").partition(".")
        return node, cluster or DEFAULT_NAME

    def node(self, name: str) -> tuple[Lab, Node]:
        node, cluster = self._locate(name)
        lab = self.labs.open(cluster, self.realm)
        return lab, lab[node]

    def nodes(self) -> list[tuple[Lab, list[str]]]:
        """All are checked before any is touched."""
        found: dict[str, tuple[Lab, list[str]]] = {}
        names = (name for names in self._options.nodes for name in names)
        for node, cluster in dict.fromkeys(map(self._locate, names)):
            if cluster not in found:
                found[cluster] = self.labs.open(cluster, self.realm), []
            lab, chosen = found[cluster]
            chosen.append(lab[node].name)
        if not found:
            self.error("no node was named")
        return list(found.values())

    def progress(self, step: str) -> None:
        if self._options.verbose:
            self._context.warn(step)
