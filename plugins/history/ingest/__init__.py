"""The sources of writes: `capture` for captured rows, and the other modules for HTTP callers."""
