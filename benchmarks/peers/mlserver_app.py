"""MLServer with inference in its own process. The setting is the largest batch; 1 turns batching off."""

import os
import sys

import uvloop
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse
from stock_call import predict


class Model(MLModel):
    async def predict(self, payload):
        found = predict(self.settings.parameters.uri, NumpyCodec.decode_input(payload.inputs[0]))
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("y", found)])


async def main(port, batch, paths):
    ports = {"http_port": port, "grpc_port": 0, "metrics_endpoint": None}
    server = MLServer(
        Settings(host="127.0.0.1", parallel_workers=0, debug=False, gzip_enabled=False, **ports)
    )
    batching = {"max_batch_size": batch, "max_batch_time": 0.002} if batch > 1 else {}
    await server.start(
        [
            ModelSettings(
                name=os.path.basename(path), implementation=Model, parameters={"uri": path}, **batching
            )
            for path in paths
        ]
    )


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]))
