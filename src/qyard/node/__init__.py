"""What runs on a compute node: agent, shepherd and runner."""
