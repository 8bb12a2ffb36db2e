"""SQLite or PostgreSQL: commit, load and history queries."""
