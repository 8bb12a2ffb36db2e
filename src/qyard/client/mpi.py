"""Letting `mpirun` reach a job's nodes where it knows nothing of the scheduler."""

import os
import sys

from msgspec.structs import replace

from qyard.model.spec import Payload
from qyard.model.templates import HOST_FILE, literal

_AGENT = b"""#!/bin/sh
host=$1; shift
exec '%s' -EP -m qyard step --overlap --name "${1##*/}" --on "$host" -- /bin/sh -c "$*"
"""


def for_mpirun(payload: Payload) -> Payload:
    """For a native job with a layout."""
    python = literal(os.fsencode(sys.executable)).replace(b"'", b"'\\''")
    variables = launcher_variables(b"{tmpdir}/.rsh", b"{tmpdir}/." + HOST_FILE.encode())
    return replace(payload, variables=variables, files={"rsh": _AGENT % python} | launcher_files())


def launcher_files(slots: bytes = b"{node_slots}") -> dict[str, bytes]:
    """To go with the variables. Open MPI would fill every core of a host that is listed once."""
    return {"slots": b"{each_node}{host} slots=%s\n" % slots}


def launcher_variables(agent: bytes, hostfile: bytes) -> dict[bytes, bytes]:
    """For Open MPI and MPICH. `agent` is called like rsh; the file has a line for each slot."""
    return {
        b"OMPI_MCA_plm_rsh_agent": agent,
        b"OMPI_MCA_orte_default_hostfile": b"{tmpdir}/.slots",
        b"OMPI_MCA_orte_keep_fqdn_hostnames": b"1",
        # Only the first node has that agent, and a daemon that detached would end its step.
        b"OMPI_MCA_plm_rsh_no_tree_spawn": b"1",
        b"OMPI_MCA_orte_leave_session_attached": b"1",
        b"OMPI_MCA_plm_rsh_num_concurrent": b"65536",
        b"HYDRA_LAUNCHER": b"rsh",
        b"HYDRA_LAUNCHER_EXEC": agent,
        b"HYDRA_HOST_FILE": hostfile,
    }
