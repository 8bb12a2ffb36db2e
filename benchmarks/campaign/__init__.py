"""Real faults against a real cluster, judged by what its jobs wrote."""
