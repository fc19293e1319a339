"""A grpcio server that does nothing: each Predict gets an empty answer. The setting is `aio` or `threads`."""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import uvloop


def listening(server, method):
    methods = {"Predict": grpc.unary_unary_rpc_method_handler(method)}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("tensorflow.serving.PredictionService", methods)]
    )
    server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
    return server


async def on_the_loop():
    async def nothing(data, context):
        return b""

    server = listening(grpc.aio.server(), nothing)
    await server.start()
    await server.wait_for_termination()


if sys.argv[2] == "aio":
    uvloop.run(on_the_loop())
else:
    threaded = listening(grpc.server(ThreadPoolExecutor(4)), lambda data, context: b"")
    threaded.start()
    threaded.wait_for_termination()
