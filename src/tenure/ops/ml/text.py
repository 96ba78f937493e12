"""Cutting strings into tokens, and hashing them."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tenure.core.budget import afford
from tenure.core.dtypes import INT32, STRING, Array
from tenure.ops.arguments import distinct
from tenure.ops.ml.tables import Strings
from tenure.ops.patterns import compile_pattern
from tenure.ops.registry import reference

_UINT32 = np.dtype(np.uint32)
_START_MARK, _END_MARK = "\x02", "\x03"
# The pattern that converters write. Python's engine reads it as RE2 does, cannot backtrack on it,
# and finds all matches in one call.
_RUN_OF_A_CLASS = re.compile(r"\[(a-z|A-Z|0-9|_)+\]\+")


@reference("Tokenizer", domain="com.microsoft")
def tokenizer(
    x: Array,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Strings = (),
    tokenexp: str = "",
) -> Array:
    """Tokenise strings along a new last axis, by matching `tokenexp` or splitting at separators.

    The separator "" and the expression "." stand for single characters.
    """
    if x.dtype != STRING or x.ndim not in (1, 2):
        raise ValueError(f"it takes strings in 1 or 2 axes, not {x.dtype} of shape {x.shape}")
    if mincharnum < 1 or not (separators or tokenexp):
        raise ValueError("it needs separators or tokenexp, and a mincharnum of 1 or more")
    if list(separators) == [""] or (not separators and tokenexp == "."):
        rows = [list(text) for text in x.flat]
    elif separators:
        patterns = [compile_pattern(separator, longest=True) for separator in separators]
        rows = [_split(text, patterns, mincharnum) for text in x.flat]
    elif _RUN_OF_A_CLASS.fullmatch(tokenexp):
        find = re.compile(tokenexp).findall
        rows = [[run for run in find(text) if len(run) >= mincharnum] for text in x.flat]
    else:
        pattern = compile_pattern(tokenexp, longest=True)
        rows = [[*_find(text.encode(), pattern, mincharnum)] for text in x.flat]
    if mark and any(rows):
        rows = [[_START_MARK, *row, _END_MARK] for row in rows]
    width = max(map(len, rows), default=0)
    afford((len(rows), width), STRING)
    tokens = np.full((len(rows), width), pad_value, STRING)
    for number, row in enumerate(rows):
        tokens[number, : len(row)] = row
    return tokens.reshape(*x.shape, width)


def _find(text: bytes, pattern: Any, shortest: int) -> Iterator[str]:
    """Yield the leftmost matches in turn. After one that is too short, advance one character."""
    position = 0
    while position < len(text) and (match := pattern.search(text, position)):
        start, position = match.span()
        if len(token := text[start:position].decode()) >= shortest:
            yield token
        else:
            position = _next_character(text, start)


def _split(text: str, separators: Sequence[Any], shortest: int) -> list[str]:
    """Split by each separator in turn. An empty match drops a character, as in onnxruntime."""

    def pieces(text: bytes, pattern: Any) -> Iterator[str]:
        position = 0
        while position < len(text) and (match := pattern.search(text, position)):
            yield text[position : match.start()].decode()
            position = max(match.end(), _next_character(text, match.start()))
        yield text[position:].decode()

    tokens = [text]
    for pattern in separators:
        tokens = [p for t in tokens for p in pieces(t.encode(), pattern) if len(p) >= shortest]
    return tokens


def _next_character(text: bytes, position: int) -> int:
    position += 1
    while position < len(text) and text[position] >> 6 == 0b10:  # a UTF-8 continuation byte
        position += 1
    return position


@reference(
    "MurmurHash3",
    domain="com.microsoft",
    dtypes=lambda _, attributes: [_UINT32 if attributes.get("positive", 1) else INT32],
)
def murmur_hash_3(x: Array, *, seed: int = 0, positive: int = 1) -> Array:
    """The 32-bit hash of each number's bytes, or of each string's UTF-8."""
    hashed = partial(_murmur, seed=seed % 2**32)
    if x.dtype == STRING:
        keys = [text.encode() for text in x.flat]
        lengths, hashes = np.array([*map(len, keys)]), np.empty(len(keys), _UINT32)
        for length in distinct(lengths):
            alike = np.flatnonzero(lengths == length)
            padding = bytes(-int(length) % 4)
            words = np.frombuffer(b"".join(keys[place] + padding for place in alike), _UINT32)
            hashes[alike] = hashed(words.reshape(len(alike), -(-length // 4)), int(length))
    elif x.itemsize in (4, 8):
        hashes = hashed(np.ascontiguousarray(x).reshape(-1, 1).view(_UINT32), x.itemsize)
    else:
        raise ValueError(f"it takes strings and numbers of 32 or 64 bits, not {x.dtype}")
    return hashes.view(_UINT32 if positive else INT32).reshape(x.shape)


def _murmur(words: Array, length: int, seed: int) -> Array:
    """Hash keys of `length` bytes, each given as a row of words padded with zeros."""
    state = np.full(len(words), seed, _UINT32)
    for number, word in enumerate((_rotated(words * 0xCC9E2D51, 15) * 0x1B873593).T):
        state ^= word
        if number < length // 4:
            state = _rotated(state, 13) * 5 + 0xE6546B64
    state ^= length
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor
    return state


def _rotated(words: Array, bits: int) -> Array:
    return words << bits | words >> 32 - bits
