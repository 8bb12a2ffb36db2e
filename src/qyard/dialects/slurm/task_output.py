"""What srun prints of how its tasks ended."""

import signal
from collections.abc import Iterator, Mapping

from qyard.formats import hostlist


def failures(node: str, statuses: Mapping[int, int]) -> Iterator[str]:
    """A line for each way in which a node's tasks failed. A negative status is a signal."""
    for status in filter(None, dict.fromkeys(statuses.values())):
        ranks = [str(rank) for rank, each in statuses.items() if each == status]
        how = f"Exited with exit code {status}" if status > 0 else signal.strsignal(-status)
        yield f"srun: error: {node}: task{'s' * (len(ranks) > 1)} {hostlist.ranges(ranks)}: {how}"
