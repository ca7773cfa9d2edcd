"""`pcdc-history import`, which fills a list from a file that another store has exported."""
