"""When and where a call runs.

`lanes` is the default: dynamic batching with no added wait. A lane queues `jobs`, asks `joinability` which
may share a call, and asks `call_limits` how large that may be. `stock_batcher` is `--enable_batching`. Both
join and cut with `batch_arrays`. `overload` decides what is refused when the queues are full.
"""
