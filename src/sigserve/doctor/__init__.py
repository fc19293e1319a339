"""Find what is wrong with a model, explain it, and repair it in memory. Nothing here runs a model."""
