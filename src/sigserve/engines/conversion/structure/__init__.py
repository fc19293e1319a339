"""A frozen graph as nested blocks of steps, whichever way TensorFlow wrote its branches and loops.

`reading` makes the blocks, `frames` finds TensorFlow 1's control flow for it, and `pruning` drops what no
result needs. None of this imports TensorFlow.
"""
