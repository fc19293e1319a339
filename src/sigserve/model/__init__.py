"""The one shape that every format is read into: a graph, its weights and assets, and signatures."""
