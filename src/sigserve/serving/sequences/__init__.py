"""Sequences: each caller of a model with state has a state of its own.

`store` keeps the states of a whole server, and lends each to one request at a time. `turns` is that loan, as
a request sees it. `engine` runs a call from such a state, in any worker.
"""
