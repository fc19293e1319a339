"""The usual hand-written server, at its quickest: `python -m benchmarks.fastapi_peer MODEL PORT`."""

import sys

import tensorflow as tf
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

model = tf.saved_model.load(sys.argv[1])
signature = model.signatures["serving_default"]
dtype = signature.structured_input_signature[1]["x"].dtype
app = FastAPI()


@app.post("/v1/models/m:predict")
async def predict(request: Request):
    rows = tf.constant((await request.json())["instances"], dtype)
    return JSONResponse({"predictions": signature(x=rows)["y"].numpy().tolist()})


uvicorn.run(
    app,
    host="127.0.0.1",
    port=int(sys.argv[2]),
    loop="uvloop",
    http="httptools",
    access_log=False,
    log_level="error",
)
