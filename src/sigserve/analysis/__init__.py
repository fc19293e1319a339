"""Facts about a graph, read from the graph alone. Nothing here runs a model or guesses at its purpose.

- `branches`: which nodes run, given the known conditions.
- `flow`: what is computed from a tensor. `value_flow`: where its elements go unchanged.
- `effects`, `purity`, `randomness`, `seeds`: whether a call writes state or draws random numbers.
- `nan_order`: whether a NaN can reach a maximum.
- `training_ops`, `noise_layers`: dropout, noise and batch statistics.
- `cost`, `lookups`, `thresholds`, `rows/`: what a call costs, which inputs meet a vocabulary, where a
  value is compared, and whether the rows of a batch stay apart.

It may import `formats` and the packages below that.
"""
