"""Draw from a random model: many draws in one call, and the same ones again for the same seed.

`drawer` is the way in. It adds a copy of the signature's nodes to the model's session. `call` makes that copy
and `generators` takes the state out of it, `repeating` gives it an axis of draws, and `seeding` with
`stateless_ops` makes it follow a seed. `programs` keeps the copies. `rows` says whether a row can be drawn
alone, and `baking` is for `fix`.
"""
