"""The database: commit, load and history queries."""
