"""The way of one inference request."""

import asyncio
from http import HTTPStatus
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from tenure.serve.bodies import Bodies
from tenure.serve.calls import JSON_LENGTH, read_call
from tenure.serve.gate import refuse
from tenure.serve.metrics import Metrics
from tenure.serve.refusals import HUNG_UP, Refusal
from tenure.serve.repository import Repository
from tenure.serve.scheduler import Job, Scheduler
from tenure.serve.settings import Settings
from tenure.serve.tensors import Array


class Inference:
    def __init__(
        self, repository: Repository, settings: Settings, metrics: Metrics, bodies: Bodies
    ) -> None:
        self._repository, self._settings = repository, settings
        self._metrics, self._bodies = metrics, bodies

    async def infer(self, request: Request) -> Response:
        """Run a model. Tensors are JSON, or binary data after the JSON."""
        name, clock = request.path_params["name"], asyncio.get_running_loop().time
        begun, label = clock(), name if name in self._repository.slots else ""
        try:
            async with asyncio.timeout(self._settings.timeout) as deadline:
                response = await self._answer(request, begun, deadline)
            self._metrics.seconds.labels(label).observe(clock() - begun)
        except TimeoutError:
            allowed = (deadline.when() or begun) - begun
            cause = f"the request did not finish within its timeout of {allowed:.3f} s"
            response = refuse(Refusal(cause, HTTPStatus.REQUEST_TIMEOUT))
        except asyncio.CancelledError:  # only a server that will not wait for its drain does that
            response = refuse(Refusal("the server is stopping", HTTPStatus.SERVICE_UNAVAILABLE))
        except Exception as error:
            response = refuse(Refusal.of(error))
        self._metrics.requests.labels(label, response.status_code).inc()
        return response

    async def _answer(self, request: Request, begun: float, deadline: asyncio.Timeout) -> Response:
        repository, settings = self._repository, self._settings
        repository.find(**request.path_params).scheduler.check_room()
        body = await self._bodies.read(request)
        # Nothing is awaited from here until it is in the queue, so no reload comes between.
        loaded = repository.find(**request.path_params)
        call = read_call(body, request.headers.get(JSON_LENGTH), loaded.signature)
        if call.timeout and call.timeout < settings.timeout:
            deadline.reschedule(begun + call.timeout)
        results = await _run(loaded.scheduler, Job(tuple(call.outputs), call.feeds), request)
        name, version = loaded.key
        repository.shapes[name] = {port: feed.shape for port, feed in call.feeds.items()}
        text, binary = call.answer(name, str(version), results)
        if not binary:
            return Response(text, media_type="application/json")
        headers = {JSON_LENGTH: str(len(text))}
        return Response(b"".join([text, *binary]), 200, headers, "application/octet-stream")


async def _run(scheduler: Scheduler, job: Job, request: Request) -> list[Array]:
    scheduler.submit(job)
    hang_up = asyncio.ensure_future(request.receive())  # all that can follow a whole body
    either: list[asyncio.Future[Any]] = [job.outcome, hang_up]
    try:
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    finally:
        hang_up.cancel()
        scheduler.withdraw(job)
    if job.outcome.cancelled():
        raise Refusal("the client hung up", HUNG_UP)
    if isinstance(outcome := job.outcome.result(), Refusal):
        raise Refusal.of(outcome)  # raising that one would tie it to its job
    return outcome
