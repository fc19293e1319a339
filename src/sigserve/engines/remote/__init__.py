"""The client of a model on a running server: sigserve's, the drop-in, or TensorFlow Serving.

- `address`, `credentials` and `options` say where and how to call. They import nothing slow.
- `connection` is what `rest` and `grpc_client` share, and `retries` decides when a call is sent again.
- `profile` is what a sigserve server tells of a model beside its signatures.
- `served` makes a `Model` and a `Runner` of a connection, `batches` shows that rows may share a call,
  `draws` asks for samples, and `sequences` keeps the states of groups apart.
"""
