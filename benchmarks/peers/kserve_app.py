"""KServe with its logs off. The setting is the number of workers."""

import logging
import os
import sys

import kserve
import uvicorn
from stock_call import predict

logging.disable(logging.INFO)
# KServe would listen on every interface.
_configure = uvicorn.Config.__init__
uvicorn.Config.__init__ = lambda self, *given, **named: _configure(
    self, *given, **{**named, "host": "127.0.0.1", "access_log": False}
)


class Model(kserve.Model):
    def __init__(self, path):
        super().__init__(os.path.basename(path))
        self.path, self.ready = path, True

    async def predict(self, payload, headers=None):
        return {"predictions": predict(self.path, payload["instances"]).tolist()}


if __name__ == "__main__":
    options = {"enable_grpc": False, "enable_latency_logging": False, "event_loop": "uvloop"}
    server = kserve.ModelServer(http_port=int(sys.argv[1]), workers=int(sys.argv[2]), **options)
    server.start(list(map(Model, sys.argv[3:])))
