"""Handles an inference request, from its body to its response."""

import asyncio
from http import HTTPStatus
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from tenure.serve.auth import refuse
from tenure.serve.bodies import BodyReader
from tenure.serve.http_errors import HUNG_UP, HttpError
from tenure.serve.memory_budget import MemoryBudget, Reservation
from tenure.serve.metrics import Metrics
from tenure.serve.parsers import ParserPool
from tenure.serve.repository import Repository, ServedModel
from tenure.serve.request_parsing import JSON_LENGTH, ParsedRequest, parse_request, text_bytes
from tenure.serve.responses import TensorResponse, build_response
from tenure.serve.scheduler import InferenceJob, Scheduler
from tenure.serve.settings import Settings
from tenure.serve.tensors import Array


class Inference:
    """The inference endpoint."""

    def __init__(
        self,
        repository: Repository,
        settings: Settings,
        metrics: Metrics,
        parsers: ParserPool,
        budget: MemoryBudget,
    ) -> None:
        self._repository, self._settings, self._metrics = repository, settings, metrics
        self._bodies, self._parsers, self._budget = BodyReader(settings.max_body), parsers, budget

    async def infer(self, request: Request) -> Response:
        """Run a model. Tensors are JSON, or binary data after the JSON."""
        name, clock = request.path_params["name"], asyncio.get_running_loop().time
        begun, label = clock(), name if name in self._repository.slots else ""
        reservation = Reservation(self._budget)
        try:
            async with asyncio.timeout_at(begun + self._settings.timeout) as deadline:
                response: Response = await self._answer(request, reservation, begun, deadline)
            self._metrics.seconds.labels(label).observe(clock() - begun)
        except TimeoutError:
            allowed = (deadline.when() or begun) - begun
            cause = f"the request did not finish within its timeout of {allowed:.3f} s"
            response = refuse(HttpError(cause, HTTPStatus.REQUEST_TIMEOUT))
        except asyncio.CancelledError:  # the server is stopping without waiting for requests
            response = refuse(HttpError("the server is stopping", HTTPStatus.SERVICE_UNAVAILABLE))
        except Exception as error:
            response = refuse(HttpError.of(error))
        if not isinstance(response, TensorResponse):
            reservation.close()
        self._metrics.requests.labels(label, response.status_code).inc()
        return response

    async def _answer(
        self, request: Request, reservation: Reservation, begun: float, deadline: asyncio.Timeout
    ) -> TensorResponse:
        self._repository.find(**request.path_params).scheduler.check_room()
        loaded, call = await self._read(request, reservation)
        # Nothing is awaited from here until the job is queued, so no reload comes between.
        if call.timeout and call.timeout < self._settings.timeout:
            deadline.reschedule(begun + call.timeout)
        results = await _run(
            loaded.scheduler, InferenceJob(tuple(call.outputs), call.feeds), request
        )
        shapes = {port: feed.shape for port, feed in call.feeds.items()}
        self._repository.shapes[loaded.key.name] = shapes
        return await build_response(call, loaded.key, results, reservation)

    async def _read(
        self, request: Request, reservation: Reservation
    ) -> tuple[ServedModel, ParsedRequest]:
        """Read and parse a request. Return it with the model that is serving at that moment."""
        body = await self._bodies.read(request, reservation)
        loaded, call = self._repository.find(**request.path_params), None
        while call is None or call.signature != loaded.signature:  # a reload may have changed it
            given = body, request.headers.get(JSON_LENGTH), loaded.signature
            call = await self._parsers.parse(text_bytes(*given), parse_request, *given)
            loaded = self._repository.find(**request.path_params)
        reservation.add(max(0, sum(feed.nbytes for feed in call.feeds.values()) - len(body)))
        return loaded, call


async def _run(scheduler: Scheduler, job: InferenceJob, request: Request) -> list[Array]:
    scheduler.submit(job)
    hang_up = asyncio.ensure_future(request.receive())  # only a disconnect can follow a body
    either: list[asyncio.Future[Any]] = [job.outcome, hang_up]
    try:
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    finally:
        hang_up.cancel()
        scheduler.withdraw(job)
    if job.outcome.cancelled():
        raise HttpError("the client hung up", HUNG_UP)
    if isinstance(outcome := job.outcome.result(), HttpError):
        raise HttpError.of(outcome)  # raising that one would tie it to its job
    return outcome
