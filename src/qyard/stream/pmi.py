"""PMI-1, by which the ranks of an MPICH program find each other. No I/O.

Each rank has a socket whose lines reach the command, where the store and the barrier are.
"""

import time
from collections.abc import Sequence
from itertools import groupby

from qyard.model.task import Outcome, State

_VALUE_BYTES = 1024
_LINE_BYTES = 4096
_STORE_BYTES = 256 << 20
_CONSTANT = {
    b"get_maxes": b"cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=%d" % _VALUE_BYTES,
    b"get_appnum": b"cmd=appnum appnum=0",
    b"get_my_kvsname": b"cmd=my_kvsname kvsname=qyard",
}

Replies = list[tuple[int, bytes]]


def process_mapping(nodes: Sequence[int]) -> bytes:
    """From the node of each rank, in blocks of (first node, nodes, ranks on each).

    MPICH repeats the blocks until all ranks have a node, which keeps a cyclic order short.
    """
    count = len(nodes)
    period = next(
        length
        for length in range(1, count + 1)
        if length == count or (nodes[length] == nodes[0] and nodes[length:] == nodes[:-length])
    )
    blocks: list[list[int]] = []
    for node, equal in groupby(nodes[:period]):
        ranks = len(list(equal))
        if blocks and blocks[-1][2] == ranks and blocks[-1][0] + blocks[-1][1] == node:
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, ranks])
    return b"(vector,%s)" % b",".join(b"(%d,%d,%d)" % tuple(block) for block in blocks)


class Exchange:
    def __init__(self, nodes: Sequence[int]) -> None:
        self.nodes = nodes
        """For each rank, which node it is on."""
        self._store: dict[bytes, bytes] = {}
        self._stored = 0
        self._unfinished: dict[int, bytes] = {}
        self._waiting: set[int] = set()
        self._active: set[int] = set()
        self._gone: set[int] = set()
        self.problem = ""
        """Why the ranks that are left would wait for ever."""
        self.verdict: Outcome | None = None
        if len(mapping := process_mapping(nodes)) < _VALUE_BYTES:
            self._store[b"PMI_process_mapping"] = mapping  # Without it they compare host names.

    def hear(self, rank: int, data: bytes) -> Replies:
        """Empty data means that the rank has gone."""
        *lines, self._unfinished[rank] = (self._unfinished.get(rank, b"") + data).split(b"\n")
        replies = [reply for line in lines for reply in self._answer(rank, line)]
        if len(self._unfinished[rank]) > _LINE_BYTES:
            self._unfinished[rank] = b""
            self._fail(f"rank {rank} wrote something other than PMI to its PMI_FD")
        if not data:
            self._gone.add(rank)
            if rank in self._active:
                self._fail(f"rank {rank} ended without MPI_Finalize")
        if self._waiting and self._gone:
            self._fail(f"rank {min(self._gone)} ended while others waited for it")
        return replies

    def _fail(self, problem: str) -> None:
        self.problem = self.problem or problem

    def _answer(self, rank: int, line: bytes) -> Replies:
        head, _, value = line.partition(b" value=")
        fields = dict(word.partition(b"=")[::2] for word in head.split())
        match command := fields.get(b"cmd", b""):
            case b"init":
                self._active.add(rank)
                code = 0 if fields.get(b"pmi_version") == b"1" else -1
                reply = b"cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=%d" % code
            case b"get_universe_size":
                reply = b"cmd=universe_size size=%d" % len(self.nodes)
            case b"put" if self._stored < _STORE_BYTES:
                self._stored += len(line)
                self._store[fields.get(b"key", b"")] = value
                reply = b"cmd=put_result rc=0 msg=success"
            case b"put":
                reply = b"cmd=put_result rc=-1 msg=store_is_full"
            case b"get" if (found := self._store.get(fields.get(b"key", b""))) is not None:
                reply = b"cmd=get_result rc=0 msg=success value=" + found
            case b"get":
                reply = b"cmd=get_result rc=-1 msg=key_not_found value=unknown"
            case b"barrier_in":
                self._waiting.add(rank)
                if len(self._waiting) < len(self.nodes):
                    return []
                released, self._waiting = self._waiting, set()
                return [(each, b"cmd=barrier_out\n") for each in released]
            case b"finalize":
                self._active.discard(rank)
                reply = b"cmd=finalize_ack"
            case b"abort":
                self._abort(rank, fields.get(b"exitcode", b""))
                return []
            case _ if command in _CONSTANT:
                reply = _CONSTANT[command]
            case _:
                self._fail(f"rank {rank} asked for more of PMI than a start needs; use mpirun")
                return []
        return [(rank, reply + b"\n")]

    def _abort(self, rank: int, code: bytes) -> None:
        status = (int(code[-8:]) % 256 if code.isdigit() else 0) or 1
        if not self.problem:
            detail = f"failed with exit status {status}"
            self.verdict = Outcome(State.FAILED, time.time(), status, 0, detail)
        self._fail(f"rank {rank} aborted")
