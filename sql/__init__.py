"""DDL, migrations and named queries, read by `pcdc_async.queries`."""
