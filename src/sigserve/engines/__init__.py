"""Runners: named arrays in, named arrays out.

TensorFlow is the reference (`tensorflow/`). The fast engines are listed in `registry`, and `selection/`
chooses among them. `joining` says whether requests may share a batch, and `keras/` builds Keras files.
`remote/` calls a model on a server.
This package may import `probing` and the layers below it.
"""
