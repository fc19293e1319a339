"""A closed-loop load generator for TensorFlow Serving's REST and gRPC APIs.

Each caller has a connection of its own, and sends its next request when the last is answered. The parsing is
that of llhttp and nghttp2. This runs in processes of its own, so it imports little.
"""
