"""Letting `mpirun` reach a job's nodes where it knows nothing of the scheduler."""


def launcher_variables(agent: bytes, hostfile: bytes) -> dict[bytes, bytes]:
    """For Open MPI and MPICH. `agent` is called like rsh; the file has a line for each slot."""
    return {
        b"OMPI_MCA_plm_rsh_agent": agent,
        b"OMPI_MCA_orte_default_hostfile": hostfile,
        b"OMPI_MCA_orte_keep_fqdn_hostnames": b"1",
        b"HYDRA_LAUNCHER": b"rsh",
        b"HYDRA_LAUNCHER_EXEC": agent,
        b"HYDRA_HOST_FILE": hostfile,
    }
