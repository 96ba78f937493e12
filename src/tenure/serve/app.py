"""The protocol's endpoints, and their description in OpenAPI."""

import asyncio
from collections.abc import Callable
from contextlib import closing
from http import HTTPStatus
from typing import Any

import prometheus_client
from fastapi import FastAPI, Request, Response
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException

import tenure
from tenure.serve import messages
from tenure.serve.auth import refuse
from tenure.serve.bodies import BodyReader
from tenure.serve.http_errors import HttpError, quote
from tenure.serve.inference import Inference
from tenure.serve.memory_budget import MemoryBudget, Reservation
from tenure.serve.metrics import Metrics
from tenure.serve.parsers import MAX_INLINE_BYTES, ParserPool
from tenure.serve.repository import Repository
from tenure.serve.request_parsing import JSON_LENGTH
from tenure.serve.settings import Settings

_EXTENSIONS = ["binary_tensor_data", "model_repository", "parameters"]
_REFERENCE = "#/components/schemas/{model}"
_BINARY: dict[str, Any] = {"application/octet-stream": {}}
_NOT_READY = HTTPStatus.BAD_REQUEST  # the protocol says no with a 4xx


class _Endpoints:
    def __init__(
        self, repository: Repository, settings: Settings, metrics: Metrics, budget: MemoryBudget
    ) -> None:
        self._repository, self._settings, self._metrics = repository, settings, metrics
        self._budget = budget
        self._bodies = BodyReader(min(settings.max_body, MAX_INLINE_BYTES))

    async def live(self) -> messages.Live:
        return messages.Live(live=True)

    async def ready(self) -> messages.Ready:
        """Whether every model that the server started with has come to serve."""
        if not self._repository.is_ready:
            raise HttpError("not every model has loaded; the repository index says why", _NOT_READY)
        return messages.Ready(ready=True)

    async def server_metadata(self) -> messages.ServerMetadata:
        version = tenure.__version__
        return messages.ServerMetadata(name="tenure", version=version, extensions=_EXTENSIONS)

    async def model_ready(self, request: Request) -> messages.ModelReady:
        try:
            name = self._repository.find(**request.path_params).key.name
        except HttpError as error:
            status = error.status if error.status < 500 else _NOT_READY
            raise HttpError(str(error), status) from None
        return messages.ModelReady(name=name, ready=True)

    async def model_metadata(self, request: Request) -> messages.ModelMetadata:
        loaded = self._repository.find(**request.path_params)
        keys = (other.key for other in self._repository.serving())
        return messages.ModelMetadata(
            name=loaded.key.name,
            versions=[str(key.version) for key in keys if key.name == loaded.key.name],
            platform="onnx_onnxv1",
            inputs=[*loaded.signature.inputs.values()],
            outputs=[*loaded.signature.outputs.values()],
        )

    async def index(self, request: Request) -> list[messages.IndexEntry]:
        """Every version in the folder, with the reason if its file did not load."""
        try:
            async with asyncio.timeout(self._settings.timeout):
                with closing(Reservation(self._budget)) as reservation:
                    body = await self._bodies.read(request, reservation)
        except TimeoutError:
            raise HttpError("the body did not arrive in time", HTTPStatus.REQUEST_TIMEOUT) from None
        only_ready = messages.parse(messages.IndexRequest, body or b"{}").ready
        return [e for e in self._repository.index() if e.state == "READY" or not only_ready]

    async def control(self) -> None:
        raise HttpError("this server follows its folder: add, replace or remove the model's file")

    async def metrics(self) -> Response:
        """The server's metrics, in Prometheus's text format."""
        text = prometheus_client.generate_latest(self._metrics.registry)
        return Response(text, media_type="text/plain; version=0.0.4")


def create_app(
    repository: Repository,
    settings: Settings,
    metrics: Metrics,
    parsers: ParserPool,
    budget: MemoryBudget,
) -> FastAPI:
    app = FastAPI(
        title="Tenure",
        summary="ONNX models over the Open Inference Protocol.",
        version=tenure.__version__,
        redoc_url=None,
        redirect_slashes=False,
        responses={"default": {"model": messages.Error, "description": "A refusal."}},
        exception_handlers={HttpError: _refused, MemoryError: _refused, HTTPException: _unrouted},
    )
    endpoints = _Endpoints(repository, settings, metrics, budget)
    _add_for_models(  # first, since routes are tried in order
        app.post,
        "/infer",
        Inference(repository, settings, metrics, parsers, budget).infer,
        _body(messages.InferenceRequest, required=True),
        [_parameter(JSON_LENGTH, "header", "integer")],
        responses={200: {"model": messages.InferenceResponse, "content": _BINARY}},
    )
    _add_for_models(app.get, "", endpoints.model_metadata, {}, [])
    _add_for_models(app.get, "/ready", endpoints.model_ready, {}, [])
    app.get("/v2")(endpoints.server_metadata)
    app.get("/v2/", include_in_schema=False)(endpoints.server_metadata)
    app.get("/v2/health/live")(endpoints.live)
    app.get("/v2/health/ready")(endpoints.ready)
    app.post("/v2/repository/index", openapi_extra=_body(messages.IndexRequest))(endpoints.index)
    for verb in ("load", "unload"):
        path = f"/v2/repository/models/{{name}}/{verb}"
        app.post(path, include_in_schema=False)(endpoints.control)
    app.get("/metrics", responses={200: {"content": {"text/plain": {}}}})(endpoints.metrics)
    _complete(app.openapi(), needs_token=settings.token is not None)
    return app


def _add_for_models(
    method: Callable[..., Any],
    suffix: str,
    endpoint: Callable[..., Any],
    body: dict[str, Any],
    headers: list[dict[str, Any]],
    **more: Any,
) -> None:
    """Add an endpoint of a model at both its paths, with and without a version."""
    name, version = (_parameter(part, "path", "string") for part in ("name", "version"))
    for prefix, parts in (("{name}", [name]), ("{name}/versions/{version}", [name, version])):
        described = {"parameters": [*parts, *headers], **body}
        method(f"/v2/models/{prefix}{suffix}", openapi_extra=described, **more)(endpoint)


def _parameter(name: str, place: str, kind: str) -> dict[str, Any]:
    return {"name": name, "in": place, "required": place == "path", "schema": {"type": kind}}


def _body(kind: type[messages.Message], *, required: bool = False) -> dict[str, Any]:
    schema = {"$ref": _REFERENCE.format(model=kind.__name__)}
    content = {"application/json": {"schema": schema}}
    return {"requestBody": {"required": required, "content": content}}


def _complete(description: dict[str, Any], *, needs_token: bool) -> None:
    """Add what FastAPI cannot see, since bodies and tokens are read without it."""
    kinds = (messages.InferenceRequest, messages.IndexRequest)
    _, schemas = models_json_schema([(k, "validation") for k in kinds], ref_template=_REFERENCE)
    components = description["components"]
    components["schemas"] |= schemas["$defs"]
    if needs_token:
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        description["security"] = [{"token": []}]


async def _refused(_: Request, error: Exception) -> Response:
    return refuse(HttpError.of(error))


async def _unrouted(request: Request, error: HTTPException) -> Response:
    cause = f"there is no endpoint {request.method} {quote(request.scope['path'])}"
    return refuse(HttpError(cause, error.status_code), error.headers)
