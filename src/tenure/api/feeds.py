"""Checks feeds against a model's inputs, and brings them into the form that kernels read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tenure.core.dtypes import STRING, TYPE_NAMES, Array
from tenure.core.errors import InvalidArgument, MissingInput
from tenure.runtime.source import Port, Source


class FeedChecker:
    def __init__(self, source: Source) -> None:
        self._required = [port.name for port in source.inputs]
        self._ports = {port.name: port for port in (*source.inputs, *source.overridable)}
        self._rank_varies = [port.name for port in source.inputs if port.shape is None]
        self._rank_varies += [port.name for port in source.overridable]

    def check(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        if not isinstance(feeds, Mapping):
            raise TypeError(
                f"feeds are a dict from input names to arrays, not {type(feeds).__name__}"
            )
        if missing := [name for name in self._required if feeds.get(name) is None]:
            raise MissingInput(
                f"Required inputs ({missing}) are missing from input feed ({[*feeds]})."
            )
        arrays = {}
        for name, feed in feeds.items():
            if (port := self._ports.get(name)) is None:
                raise InvalidArgument(f"the model has no input {name!r}, only {[*self._ports]}")
            if feed is not None:
                arrays[name] = _as_array(port, feed)
                _check_shape(port, arrays[name].shape)
        return arrays

    def ranks(self, arrays: Mapping[str, Array]) -> tuple[tuple[str, int], ...]:
        """What the plan has to know of these feeds, beyond what the model declares."""
        return tuple((name, arrays[name].ndim) for name in self._rank_varies if name in arrays)


def _as_array(port: Port, feed: Any) -> Array:
    if type(feed) is not np.ndarray:
        try:  # as in onnxruntime, lists take the declared dtype, and arrays keep theirs
            feed = np.asarray(feed, None if hasattr(feed, "__array__") else port.dtype)
        except (ValueError, TypeError, OverflowError, RuntimeError) as error:
            raise InvalidArgument(f"input {port.name!r} is not a {port.type}: {error}") from None
    if port.dtype == STRING and feed.dtype.kind in "OUST":
        return _as_strings(port, feed)
    if feed.dtype != port.dtype:
        given = TYPE_NAMES.get(feed.dtype, f"tensor of {feed.dtype}")
        raise InvalidArgument(
            f"input {port.name!r} is a {given}, but the model expects {port.type}. "
            f"Convert it with .astype({str(port.dtype)!r})."
        )
    flags = feed.flags
    # A view of its own, so that nobody can change the shape between its check and its use.
    array: Array = feed.view() if flags.c_contiguous and flags.aligned else feed.copy()
    return array


def _as_strings(port: Port, feed: Array) -> Array:
    try:
        texts = [x if isinstance(x, str) else str(x, "utf-8") for x in feed.ravel().tolist()]
    except (TypeError, UnicodeDecodeError) as error:
        raise InvalidArgument(f"input {port.name!r} must hold str, or UTF-8: {error}") from None
    return np.array(texts, STRING).reshape(feed.shape)


def _check_shape(port: Port, shape: tuple[int, ...]) -> None:
    if port.shape is None or port.shape == shape:
        return
    if len(shape) != len(port.shape):
        raise InvalidArgument(
            f"input {port.name!r} has shape {shape}, but the model declares "
            f"{len(port.shape)} axes: {list(port.shape)}"
        )
    for axis, declared in enumerate(port.shape):
        if isinstance(declared, int) and shape[axis] != declared:
            raise InvalidArgument(
                f"input {port.name!r} has shape {shape}, but the model fixes its axis {axis} at "
                f"{declared}. Resize the input, or export the model with that axis dynamic."
            )
