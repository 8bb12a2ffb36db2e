#!/bin/sh
#PBS -N ranks
#PBS -l size=4,walltime=00:05:00
#PBS -j oe
"$PBS_O_WORKDIR/bin/yod" sh -c 'echo "rank $YOD_RANK of $PBS_NNODES"'
