"""The fast path for small gRPC predictions that differ from an earlier one only in their numbers."""

from __future__ import annotations

from time import perf_counter

from google.protobuf.message import Message

from sigserve.codecs import predict_wire, tensor_proto
from sigserve.codecs.arrays import Array
from sigserve.codecs.tensor_pattern import TensorPattern, pattern_of
from sigserve.errors import SigserveError
from sigserve.protos.serving import PredictRequest, PredictResponse
from sigserve.serving.calls import predict_calls
from sigserve.serving.calls.tflite_keys import signature_with_keys
from sigserve.serving.life_cycle import ModelRequest
from sigserve.serving.scheduling import batch_arrays
from sigserve.serving.scheduling.batch_arrays import Feeds
from sigserve.transports.grpc.methods import Pending, serialized
from sigserve.transports.joined_path import JoinedPath, may_have_fast_path

_LARGEST_MESSAGE = 2**15
_MOST_PATHS = 256
_PAUSE_SECONDS = 0.005


class FastPaths:
    """All those of one worker, by the size of their requests."""

    def __init__(self) -> None:
        self._paths: dict[int, list[_FastPath]] = {}
        self._next_considered = 0.0

    def take(self, call: Pending) -> bool:
        if path := self._path_for(call.request):
            path.add(call)
            return True
        return False

    def _path_for(self, data: bytes) -> _FastPath | None:
        for path in self._paths.get(len(data), ()):
            if path.is_open and path.pattern.matches(data):
                return path
        return None

    def consider(
        self, request: ModelRequest, data: bytes, message: PredictRequest, call: predict_calls.Call
    ) -> None:
        """After a request has run. At most every so often, so that requests of many forms do not each pay."""
        now = perf_counter()
        if len(data) > _LARGEST_MESSAGE or now < self._next_considered or self._path_for(data):
            return
        if not request.may_stand_for_many:
            return
        self._next_considered = now + _PAUSE_SECONDS
        servable = request.lease()
        signature = predict_calls.signature_for(servable, message)
        signature = signature_with_keys(servable.model, signature, message.inputs)
        inputs = {key: call.feeds[spec.tensor] for key, spec in signature.dense_inputs.items()}
        if len(inputs) != len(call.feeds) or not may_have_fast_path(servable, call.feeds, call.fetches):
            return
        if pattern := pattern_of(data, predict_wire.INPUTS, inputs):
            names = predict_calls.output_names(signature, message)
            empty = PredictResponse(model_spec=servable.spec(signature.key))
            self._keep(len(data), _FastPath(request, call, pattern, names, empty))

    def _keep(self, size: int, path: _FastPath) -> None:
        if sum(map(len, self._paths.values())) >= _MOST_PATHS:
            self._paths.clear()
        self._paths[size] = [path, *(each for each in self._paths.get(size, ()) if each.is_open)]


class _FastPath(JoinedPath[Pending]):
    """For the requests that match one pattern."""

    def __init__(
        self,
        first: ModelRequest,
        call: predict_calls.Call,
        pattern: TensorPattern,
        output_names: list[str],
        empty_response: PredictResponse,
    ) -> None:
        super().__init__(first, call.feeds, call.fetches)
        self.pattern = pattern
        self._output_names = output_names
        self._empty_response = empty_response
        self._response_form: object = None
        """The types and shapes of the latest outputs of one request."""
        self._response_pattern: TensorPattern | None = None

    def add(self, call: Pending) -> None:
        self._add(call)

    def _read(self, tickets: list[Pending]) -> Feeds:
        joined = self.pattern.read([ticket.request for ticket in tickets])
        return dict(zip(self._example, joined, strict=True))

    def _answers(self, results: list[Array], count: int) -> list[bytes] | None:
        try:
            return self._responses(results, count)
        except SigserveError:  # the ordinary way says what is wrong
            return None

    def _deliver(self, tickets: list[Pending], answers: list[bytes]) -> None:
        for ticket, response in zip(tickets, answers, strict=True):
            ticket.reply(response)

    def _responses(self, results: list[Array], count: int) -> list[bytes]:
        first = results if count == 1 else [result[: len(result) // count] for result in results]
        form = [(each.dtype, each.shape) for each in first]
        if form != self._response_form:
            self._response_form, self._response_pattern = form, None
            if sum(each.nbytes for each in first) <= _LARGEST_MESSAGE:
                outputs = dict(zip(self._output_names, first, strict=True))
                example = serialized(self._response(first))
                self._response_pattern = pattern_of(example, predict_wire.OUTPUTS, outputs)
        if self._response_pattern:
            return self._response_pattern.write(results, count)
        shares = [batch_arrays.cut_evenly(result, count) for result in results]
        return [serialized(self._response(list(outputs))) for outputs in zip(*shares, strict=True)]

    def _response(self, outputs: list[Array]) -> Message:
        response = PredictResponse()
        response.CopyFrom(self._empty_response)
        for name, value in zip(self._output_names, outputs, strict=True):
            tensor_proto.encode(value, response.outputs[name], self._service.settings.uses_tensor_content)
        return response

    def _reroute(self, ticket: Pending) -> None:
        ticket.run()
