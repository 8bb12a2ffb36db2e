"""Driving a real Slurm through its own commands, as the owner of a job."""
