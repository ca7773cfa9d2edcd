"""The HTTP API: the broker reads, the recorder writes."""
