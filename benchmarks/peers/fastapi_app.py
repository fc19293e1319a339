"""The usual hand-written server, at its quickest. The setting is the number of workers."""

import os
import sys

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from stock_call import predict

PATHS = {os.path.basename(path): path for path in sys.argv[3:]}
app = FastAPI()


@app.post("/v1/models/{name}:predict")
async def answer(name: str, request: Request):
    return JSONResponse({"predictions": predict(PATHS[name], (await request.json())["instances"]).tolist()})


if __name__ == "__main__":
    options = {"loop": "uvloop", "http": "httptools", "access_log": False, "log_level": "error"}
    uvicorn.run(
        "fastapi_app:app", host="127.0.0.1", port=int(sys.argv[1]), workers=int(sys.argv[2]), **options
    )
