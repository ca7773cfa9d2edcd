"""The listener of `[http]`: metrics, health checks and a read-only page."""
