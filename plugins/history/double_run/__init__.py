"""Moving a live list to another model or cluster.

The shelf that answers callers is the leader, and the other one the follower. Running processes
`shadow` their writes; the `steps` that an operator takes `backfill`, `compare` and swap the two.
"""
