"""Replays a workload through the engine on a virtual clock."""
