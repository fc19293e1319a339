"""A grpc.aio server that does nothing: each Predict gets an empty answer."""

import sys

import grpc
import uvloop


async def nothing(data, context):
    return b""


async def main():
    server, methods = grpc.aio.server(), {"Predict": grpc.unary_unary_rpc_method_handler(nothing)}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("tensorflow.serving.PredictionService", methods)]
    )
    server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
    await server.start()
    await server.wait_for_termination()


uvloop.run(main())
