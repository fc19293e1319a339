"""Prove from the graph that the rows of a batch do not affect each other, with the batch size as a symbol.

`tracing` is the way in, and `entry_rules` follows sparse and ragged values.
It may import `analysis` and the layers below it.
"""
