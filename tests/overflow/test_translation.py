"""Shapes that a Slurm of one node without GPUs cannot run."""

import pytest

from qyard.model.errors import QyardError
from qyard.model.overflow import Handover
from qyard.model.site import Slurm
from qyard.node.slurm.options import for_job

SIZES = (
    "--nodes",
    "--ntasks",
    "--cpus",
    "--mem",
    "--gres",
    "--gpus",
    "--constraint",
    "--exclusive",
)


def test_what_each_front_door_asks_for_becomes_the_same_in_slurm(cluster):
    cluster.client.create_queue("out", {"kind": "pipe", "started": False})

    def translated(line):
        is_script = line.startswith("#")
        words, script = (["-"], f"#!/bin/sh\n{line}\n") if is_script else (line.split(), None)
        job = cluster.submit("-q", "out", *words, *["--", "true"] * (not is_script), input=script)
        handover = Handover(Slurm("big"), "", None, "tag", cluster.task(job), ())
        options = for_job(handover, cluster.client.payload(job), lambda path: path)
        return " ".join(
            sorted(o[2:] for o in options if isinstance(o, str) and o.startswith(SIZES))
        )

    for line, expected in {
        "--gpus a100:2 --memory 1G": "cpus-per-task=1 gres=gpu:a100:2 mem=1024 nodes=1 ntasks=1",
        "--nodes 3 --ranks-per-node 8": "cpus-per-task=1 nodes=3 ntasks-per-node=8 ntasks=24",
        "#SBATCH -n 64 -c 2 --mem-per-cpu 1G -C a|b": (
            "constraint=(a|b) cpus-per-task=2 mem-per-cpu=1024 nodes=1-64 ntasks=64"
        ),
        "#SBATCH -N 2 --ntasks-per-node 4 --gpus-per-node 4 --exclusive": (
            "cpus-per-task=1 exclusive gres=gpu:4 nodes=2 ntasks-per-node=4 ntasks=8"
        ),
        "#PBS -l select=2:ncpus=8:mpiprocs=4:mem=2gb:ngpus=1": (
            "cpus-per-task=2 gres=gpu:1 mem=2048 nodes=2 ntasks-per-node=4 ntasks=8"
        ),
    }.items():
        assert translated(line) == expected
    with pytest.raises(QyardError, match="parts that differ"):
        translated("#PBS -l select=1:ncpus=2+2:ncpus=8")
