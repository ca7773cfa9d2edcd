"""Noticing that the source, the state or a copy has gone back in time, and repairing the copy."""
