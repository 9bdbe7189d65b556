"""What happened at a site: its events, kept in SQLite. docs/history.md describes the file."""
