"""The JSON objects of the Open Inference Protocol, and of Triton's extensions to it."""

from http import HTTPStatus
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from tenure.serve.http_errors import HttpError, quote

MAX_AXES = 32
MAX_TENSORS = 1 << 14  # inputs of a request, and likewise outputs
MAX_CONTAINERS = 1 << 22  # arrays and objects. Each takes 20 times the memory of its text.


def whole(given: object) -> object:
    """Convert a float such as 2.0 to an integer, unless reading it may have rounded it."""
    if isinstance(given, float) and given.is_integer() and abs(given) < 2**53:
        return int(given)
    return given


Count = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(whole)]
Elements = Annotated[list[Any], Field(description="In row-major order: flat, or nested by axis.")]


class Message(BaseModel):
    model_config = ConfigDict(strict=True, protected_namespaces=())


class InputParameters(Message):
    binary_data_size: Count | None = None
    shared_memory_region: None = None


class Input(Message):
    name: str
    datatype: str
    shape: Annotated[list[Count], Field(max_length=MAX_AXES, fail_fast=True)]
    data: Elements | None = None
    parameters: InputParameters | None = None


class OutputParameters(Message):
    binary_data: bool | None = None
    classification: Literal[0] | None = None
    shared_memory_region: None = None


class RequestedOutput(Message):
    name: str
    parameters: OutputParameters | None = None


class RequestParameters(Message):
    binary_data_output: bool = False
    timeout: Count = Field(
        default=0, description="In microseconds. It can only shorten the server's."
    )
    sequence_id: Literal[0, ""] | None = None


class InferenceRequest(Message):
    id: str | None = None
    inputs: Annotated[list[Input], Field(max_length=MAX_TENSORS, fail_fast=True)]
    outputs: (
        Annotated[list[RequestedOutput], Field(max_length=MAX_TENSORS, fail_fast=True)] | None
    ) = None
    parameters: RequestParameters | None = None


class TensorMetadata(Message):
    name: str
    datatype: str
    shape: list[int]


class Output(TensorMetadata):
    data: Elements | None = None
    parameters: dict[Literal["binary_data_size"], int] | None = None


class InferenceResponse(Message):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[Output]


class Live(Message):
    live: bool


class Ready(Message):
    ready: bool


class ModelReady(Ready):
    name: str


class ServerMetadata(Message):
    name: str
    version: str
    extensions: list[str]


class ModelMetadata(Message):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class IndexRequest(Message):
    ready: bool = False


class IndexEntry(Message):
    name: str
    version: str
    state: Literal["READY", "LOADING", "UNAVAILABLE"]
    reason: str


class Error(Message):
    error: str


M = TypeVar("M", bound=Message)


def parse(kind: type[M], text: bytes | bytearray) -> M:
    """Parse and validate JSON. NaN and Infinity are numbers, since tritonclient writes them."""
    if text.count(b"[") + text.count(b"{") > MAX_CONTAINERS:
        raise HttpError(
            f"the JSON has over {MAX_CONTAINERS:,} opening brackets. Send flat or binary data.",
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        )
    try:
        content = from_json(text.removeprefix(b"\xef\xbb\xbf"), cache_strings=False)
    except ValueError as error:
        raise HttpError(f"the request is not valid JSON: {error}") from None
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        problem = error.errors(include_url=False)[0]
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"])
    place = "".join(steps).removeprefix(".") or "the request"
    match problem["type"]:
        case "missing":
            raise HttpError(f"{place} is missing")
        case "none_required" | "literal_error":  # ignoring it would change the answer
            raise HttpError(f"{place} belongs to an extension that this server does not have")
        case "model_type":
            raise HttpError(f"{place} is {quote(problem['input'])}, not a JSON object")
    raise HttpError(f"{place} is {quote(problem['input'])}: {problem['msg'].lower()}")
