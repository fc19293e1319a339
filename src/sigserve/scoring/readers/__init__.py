"""A module for each kind of input file. Each yields `Chunk`s."""
