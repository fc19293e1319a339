"""Run a bundle without TensorFlow. `making/` converts and verifies what goes into one, with TensorFlow.

`runner` hands each call to a `program`, which picks one of its `builds`, or has `refusals` word the error.
`samples` replays the stored requests, and `examples` parses tf.Example records.
"""
