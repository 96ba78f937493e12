"""The options that change a model while it loads, as plain data that can join a cache key."""

from collections.abc import Mapping
from typing import NamedTuple

from tenure.core.dtypes import Array


class ModelOverrides(NamedTuple):
    lengths_by_name: Mapping[str, int]  # of axes
    lengths_by_denotation: Mapping[str, int]  # in lower case
    shared_weights: Mapping[str, Array]  # which the model need not have
    external_weights: Mapping[str, Array]  # which it must
    files: Mapping[str, Array]  # the bytes of external data files
    transposes_value_caches: bool  # of GroupQueryAttention
    keeps_low_bit_inputs_in_float32: bool  # of MatMulNBits
