"""The embedded store: our tables in one SQLite file."""
