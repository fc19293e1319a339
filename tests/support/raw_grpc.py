"""A gRPC client that sends a call piece by piece, and sees what a stock client hides."""

import contextlib
import socket
from collections import defaultdict
from urllib.parse import unquote

import ngh2

PREDICT = "/tensorflow.serving.PredictionService/Predict"


def framed(message, flag=0):
    return bytes([flag]) + len(message).to_bytes(4) + message


class RawClient:
    """Nothing is written before `flush` or `until`, so that many calls can arrive together."""

    def __init__(self, address, token=None):
        host, _, port = address.rpartition(":")
        self.socket = socket.create_connection((host.strip("[]"), int(port)), 30)
        self.http2 = ngh2.Connection(ngh2.Role.CLIENT)
        self.http2.initiate_connection()
        self.token = token
        self.headers, self.bodies, self.events = defaultdict(dict), defaultdict(bytes), []
        self.is_closed = False

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()

    def begin(self, data=b"", is_last=False, path=PREDICT, **more):
        fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost"}
        fields |= {"content-type": "application/grpc", "te": "trailers"}
        fields |= {"authorization": f"Bearer {self.token}"} if self.token else {}
        fields |= {name.replace("_", "-"): value for name, value in more.items()}
        stream = self.http2.send_request([(name.encode(), value.encode()) for name, value in fields.items()])
        self.http2.send_data(stream, data, end_stream=is_last)
        return stream

    def flush(self):
        if data := self.http2.data_to_send():
            self.socket.sendall(data)

    def until(self, condition):
        while not condition():
            assert not self.is_closed, self.events
            try:
                self.flush()
                data = self.socket.recv(2**20)
            except ConnectionError:
                data = b""
            self.is_closed = not data
            with contextlib.suppress(ngh2.ConnectionStateError):  # it has been told to go away, and has
                self.http2.receive_data(data)
            for event in self.http2.events():
                self.events.append(event)
                if isinstance(event, ngh2.ResponseReceived | ngh2.TrailersReceived):
                    self.headers[event.stream_id] |= dict(event.headers)
                elif isinstance(event, ngh2.DataReceived):
                    self.bodies[event.stream_id] += event.data

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def settle(self):
        """Until the server has read all that was sent so far."""
        self.flush()
        answered = len(self.seen(ngh2.PingAcknowledged))
        self.http2.ping()
        self.until(lambda: len(self.seen(ngh2.PingAcknowledged)) > answered)

    def status(self, stream):
        self.until(lambda: b"grpc-status" in self.headers[stream])
        headers = self.headers[stream]
        return int(headers[b"grpc-status"]), unquote(headers.get(b"grpc-message", b""))

    def response(self, stream):
        assert self.status(stream) == (0, "")
        return self.bodies.pop(stream)[5:]

    def together(self, messages):
        streams = [self.begin(framed(message), is_last=True) for message in messages]
        return [self.response(stream) for stream in streams]
