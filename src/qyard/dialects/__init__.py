"""Foreign arguments in, foreign text out. No policy and no state; none imports another."""
