"""Batch scoring: read rows from tables, run them through a model, and write the results.

`job` runs the whole. `sources` finds the files, `readers` turn them into `chunks`, `planning` makes the
`plan` of how they are fed, `pieces` cuts them to size, `scorer` calls the model, and `writers` store the
results. `routes` and `hooks` go around the model. `cluster` does the same on Ray, and `served` on a server.
May import `proving` and every package below it, but not `serving`.
"""
