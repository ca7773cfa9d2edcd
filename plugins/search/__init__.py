"""The `opensearch` and `elasticsearch` handlers, which keep a document for each row."""

from pcdc_plugins.search.handler import Search

__all__ = ["Search"]
