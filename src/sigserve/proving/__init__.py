"""Check a model by running it: against its original, against a server, or alone with made-up inputs.

- `proof` compares a model that `fix` or `export` wrote with a `reference`: the `original` graph
  (`pipeline_replay` if that reads a tf.data iterator), or a `keras_reference`.
- `conversion` compares an ONNX or TF Lite file with TensorFlow.
- `recipe_proof` compares a baked recipe with its Python steps.
- `stock_loader` and `stock_keras` load models with TensorFlow's and Keras's own loaders.
- `trial` is `check --run`.

It may import `engines` and the layers below that.
"""
