"""Parses the flags that prepare an image or a sound file for a model."""

import math
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from tenure.cli.arrays import Array
from tenure.cli.failure import CommandError

MAX_SIZE = 1 << 27  # pixels or samples


@dataclass(frozen=True)
class Preparation:
    """The values of `--size`, `--mean`, `--std` and `--rate`."""

    size: tuple[int, ...] = ()  # a height and a width, one length for both, or a count of samples
    mean: tuple[float, ...] = (0,)  # for all channels, or for each
    std: tuple[float, ...] = (1,)
    rate: int | None = None

    @classmethod
    def parse(cls, size: str | None, mean: str | None, std: str | None, rate: int | None) -> Self:
        deviations = _numbers("--std", std) if std else cls.std
        if min(deviations) <= 0:
            raise CommandError(f"--std must be above 0, unlike {std!r}")
        means = _numbers("--mean", mean) if mean else cls.mean
        return cls(_size(size) if size else (), means, deviations, rate)

    def normalise(self, values: Array, channel_axis: int | None) -> Array:
        """Compute (values - mean) / std, channel by channel."""
        channels = 1 if channel_axis is None else values.shape[channel_axis]
        for flag, numbers in ("--mean", self.mean), ("--std", self.std):
            if len(numbers) not in (1, channels):
                raise CommandError(
                    f"{flag} has {len(numbers)} numbers, but the input's channels are {channels}"
                )
        shape = [-1 if axis == channel_axis else 1 for axis in range(values.ndim)]
        mean, std = (np.array(ns, np.float32).reshape(shape) for ns in (self.mean, self.std))
        normalised: Array = (values - mean) / std
        return normalised


def check_size(*lengths: int) -> None:
    if math.prod(lengths) > MAX_SIZE:
        size = " by ".join(f"{length:,}" for length in lengths)
        raise CommandError(f"a size of {size} is over the limit of {MAX_SIZE:,} pixels or samples")


def _size(text: str) -> tuple[int, ...]:
    parts = text.lower().split("x")
    if len(parts) > 2 or not all(n.isdecimal() and len(n) < 20 and int(n) for n in parts):
        raise CommandError(f"--size takes N or HEIGHTxWIDTH, not {text!r}")
    return tuple(map(int, parts))


def _numbers(flag: str, text: str) -> tuple[float, ...]:
    with suppress(ValueError, ArithmeticError):
        numbers = tuple(float(Fraction(n) if "/" in n else n) for n in text.split(","))
        if all(map(math.isfinite, numbers)):
            return numbers
    raise CommandError(
        f"{flag} takes one number, or one for each channel, as in 0.5,0.4,1/255, not {text!r}"
    )
