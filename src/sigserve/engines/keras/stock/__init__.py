"""Rebuild a live model of any era from the layers and operations of stock Keras 3, for `convert --to keras`.

`recording` traces the model once, and notes each call of a layer. `assembly` makes those calls again, on
Keras 3's symbolic tensors. A layer that Keras 3 has comes from `layers`, with the `training_settings` of the
file. Whatever lies between such layers, be it a Lambda, a mask or a custom layer, is TensorFlow's ops, which
`operations` writes with `keras.ops`, after `folding` has worked out constants and sizes. `compiling` carries
over the loss, the optimizer and the metrics.
"""
