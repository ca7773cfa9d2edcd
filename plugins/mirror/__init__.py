"""The `mysql` handler: keeps a copy of a table on another MySQL or MariaDB."""

from pcdc_plugins.mirror.handler import Mirror

__all__ = ["Mirror"]
