"""The protocols: bytes become calls, and results become bytes. There is no model logic here.

`router` sends each HTTP request to `tf_serving` or `open_inference`, after the checks of `hosts` and
`access`. `http` and `grpc` are the two servers, `accepting` shares their connections among the workers, and
`joined_path` answers small predictions of either together. It may import `serving` and the layers below that.
"""
