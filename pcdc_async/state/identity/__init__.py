"""Which source the state belongs to, if our tables are not on that source."""
