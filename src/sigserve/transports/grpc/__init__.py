"""The gRPC server, with what all its methods share, and the health and reflection services.

`services` lists the `methods`, which know nothing of the server that calls them. That is `server`, where
nghttp2 speaks HTTP/2 on each `connection`, and each `call` reads and writes gRPC's own `framing`. `options`
says when `grpcio_server` takes its place, which is the only module to import `grpc` as it loads.
"""
