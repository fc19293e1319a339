"""The verbs of the Python API. The commands are thin shells over them."""
