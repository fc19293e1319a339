"""Tables as people save them, read by one set of rules for `score`, `run`, `fix`, the page and the servers.

`encodings` tells how the bytes are decoded, `layout` finds the delimiter and the `header`, `records` splits
the text, and `numerals` reads the numbers. `whole` does all that for a table that fits in memory, while
`scoring` streams. Nothing here imports NumPy or Arrow.
"""
