"""Cut a signature in three: TensorFlow parses and looks up, a fast engine runs the numeric core, and
TensorFlow turns its results into labels.

`placing` finds the cut, `cutting` writes the parts out, and `stages` stores and runs those that stay on
TensorFlow. It may import what `engines` may.
"""
