"""PostgreSQL dumps, served from a private cluster.

In the server's process, `host` finds the dumps, has them restored (`restore`, `privileges`,
`subsets`) and keeps a `cluster` running through its `watchdog`. In each worker, `engine` runs
queries in the `sandbox`, over a `session` with one of the cluster's `backends`.
"""
