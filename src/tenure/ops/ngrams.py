"""Counting the n-grams of a vocabulary in rows of tokens."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from tenure.core.budget import afford
from tenure.core.dtypes import FLOAT32, INT64, STRING, Array
from tenure.ops.arguments import check_shape, distinct
from tenure.ops.registry import reference

_UNKNOWN = -1


@reference("TfIdfVectorizer", since=9, choices={"mode": ("TF", "IDF", "TFIDF")})
def tf_idf_vectorizer(
    x: Array,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Array:
    """Count n-grams in each row. `weights` and `ngram_indexes` have an entry per pool n-gram."""
    if x.ndim > 2:
        raise ValueError(f"the input must have shape (C,) or (N, C), but has shape {x.shape}")
    if not 1 <= min_gram_length <= max_gram_length or max_skip_count < 0:
        raise ValueError("gram lengths must be positive and in order, max_skip_count not negative")
    if pool_int64s if x.dtype == STRING else pool_strings:
        raise ValueError(f"its pool and its input of {x.dtype} differ in type")
    pool = tuple(pool_strings or pool_int64s)
    vocabulary = _vocabulary(pool, tuple(ngram_counts), tuple(ngram_indexes))
    rows, columns = np.atleast_2d(x), vocabulary.columns
    gains = (
        np.array(weights, FLOAT32) if weights and mode != "TF" else np.ones(len(columns), FLOAT32)
    )
    check_shape("weights", gains, columns.shape)
    afford((len(rows), vocabulary.width), FLOAT32)
    counts = np.zeros((len(rows), vocabulary.width), FLOAT32)
    tokens = vocabulary.number(rows.ravel().tolist()).reshape(rows.shape)
    for step in range(1, min(max_skip_count + 1, rows.shape[1]) + 1):
        shortest = max(min_gram_length, 1 if step == 1 else 2)  # a single token skips nothing
        for found in itertools.islice(vocabulary.find(tokens, step), shortest - 1, max_gram_length):
            row, start = np.nonzero(found != _UNKNOWN)
            grams = found[row, start]
            if mode == "IDF":
                counts[row, columns[grams]] = gains[grams]
            else:
                np.add.at(counts, (row, columns[grams]), gains[grams])
    return counts.reshape(*x.shape[:-1], vocabulary.width)


class _Vocabulary:
    """A trie with a sorted array for each level, so that all positions descend it at once."""

    def __init__(
        self, pool: Sequence[Hashable], starts: Sequence[int], columns: Sequence[int]
    ) -> None:
        self._numbers = {token: number for number, token in enumerate(dict.fromkeys(pool))}
        self.columns, self.width = np.array(columns, INT64), max(columns, default=-1) + 1
        sections = np.split(self.number(pool), starts)[1:]
        if any(len(section) % n for n, section in enumerate(sections, 1)):
            raise ValueError(f"ngram_counts {list(starts)} do not divide the pool into n-grams")
        grams = [section.reshape(-1, n) for n, section in enumerate(sections, 1)]
        ends = np.cumsum([0, *map(len, grams)])
        if ends[-1] != len(columns) or min(columns, default=0) < 0:
            raise ValueError(f"ngram_indexes must give a column for each of {ends[-1]} n-grams")
        self._levels: list[tuple[Array, Array]] = []  # each level's node keys, and their n-grams
        nodes: list[Array] = [np.zeros(len(gram), INT64) for gram in grams]
        for level in range(len(grams)):
            keys = [self._key(n, g[:, level]) for n, g in zip(nodes, grams[level:], strict=True)]
            known = distinct(np.concatenate([*keys, [np.iinfo(INT64).max]]))  # ends every search
            complete, *nodes = (known.searchsorted(key) for key in keys)
            gram_of = np.full(len(known), _UNKNOWN)
            gram_of[complete] = np.arange(ends[level], ends[level + 1])
            self._levels.append((known, gram_of))

    def number(self, tokens: Iterable[Hashable]) -> Array:
        return np.fromiter(map(self._numbers.get, tokens, itertools.repeat(_UNKNOWN)), INT64)

    def find(self, tokens: Array, step: int) -> Iterator[Array]:
        """Yield, for n = 1, 2 and so on, the n-gram of the pool that starts at each position."""
        nodes: Array = np.zeros(tokens.shape, INT64)
        for level, (known, gram_of) in enumerate(self._levels):
            following = tokens[:, level * step :]
            keys = self._key(nodes[:, : following.shape[1]], following)
            nodes = known.searchsorted(keys)
            nodes[known[nodes] != keys] = _UNKNOWN
            yield gram_of[nodes]

    def _key(self, parents: Array, tokens: Array) -> Array:
        """The key of a trie node. An unknown parent or token gives a key that no node has."""
        return np.asarray(parents * (len(self._numbers) + 1) + tokens)


_vocabulary = lru_cache(maxsize=16)(_Vocabulary)
