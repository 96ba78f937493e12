"""Reads a recording, with libsndfile, and resamples it with SoX's resampler."""

from pathlib import Path

import numpy as np

from tenure import NodeArg
from tenure.cli.arrays import Array, DType
from tenure.cli.failure import CommandError
from tenure.cli.inputs.media.preparation import Preparation, check_size

SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")
RANGE = "-1..1"
MAX_CHANNELS = 8  # a longer axis is time


def read(
    path: Path, port: NodeArg, preparation: Preparation
) -> tuple[Array, int | None, list[str]]:
    """Return the samples in the input's shape, their channel axis, and what was done to them."""
    declared = port.shape or [1, None]
    time_axis, channel_axis = _axes(port.name, declared)
    samples, steps = _decode(path, preparation.rate)
    channels = samples.shape[1]
    if channel_axis is None:
        steps += ["mixed to mono"] * (channels > 1)
        samples = samples.mean(1, keepdims=True)
    elif channels not in (1, wanted := declared[channel_axis]):
        raise CommandError(f"it has {channels} channels, but input {port.name!r} takes {wanted}")

    shape = [axis if isinstance(axis, int) else 1 for axis in declared]
    shape[time_axis] = length = _length(len(samples), declared[time_axis], preparation)
    if length != len(samples):
        steps.append(f"{'cut' if length < len(samples) else 'padded with silence'} to {length}")
        samples = np.pad(samples[:length], [(0, max(0, length - len(samples))), (0, 0)])
    samples = np.broadcast_to(samples, (length, 1 if channel_axis is None else shape[channel_axis]))
    is_time_last = channel_axis is not None and channel_axis < time_axis
    return (samples.T if is_time_last else samples).reshape(shape), channel_axis, steps


def to_integers(samples: Array, dtype: DType) -> Array:
    if dtype != np.int16:
        raise CommandError(f"sound is given as floats or as int16, but the input is {dtype}")
    levels: Array = np.rint(samples * 32768).clip(-32768, 32767)
    return levels


def _decode(path: Path, rate: int | None) -> tuple[Array, list[str]]:
    """Decode a file into samples by channels, and list what was done to them."""
    try:
        import soundfile
        import soxr
    except ImportError:
        raise CommandError("reading sound needs: pip install soundfile soxr") from None
    try:
        with path.open("rb") as file, soundfile.SoundFile(file) as recording:
            own_rate = recording.samplerate
            longest = recording.frames * max(rate or 0, own_rate) // own_rate
            check_size(longest, recording.channels)
            samples = recording.read(dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise CommandError(f"it cannot be read as sound: {error.error_string}") from None
    if not len(samples):
        raise CommandError("it has no samples")
    steps = [f"{len(samples)} samples at {own_rate} Hz"]
    if rate is None:
        return samples, [*steps, "not resampled (give --rate if the model needs another)"]
    return soxr.resample(samples, own_rate, rate), steps + [f"resampled to {rate} Hz"] * (
        rate != own_rate
    )


def _axes(name: str, shape: list[int | str | None]) -> tuple[int, int | None]:
    """Find the input's time axis, and its channel axis if it has several channels."""
    long = [k for k, n in enumerate(shape) if not isinstance(n, int) or n > MAX_CHANNELS]
    others = [k for k, n in enumerate(shape) if isinstance(n, int) and n > 1 and [k] != long[-1:]]
    if not long or len(others) > 1 or set(others) & set(long):
        raise CommandError(
            f"input {name!r} has the shape {shape}, unlike a waveform. "
            "If the model takes a spectrogram, give that in a .npy file."
        )
    return long[-1], others[0] if others else None


def _length(own: int, declared: int | str | None, preparation: Preparation) -> int:
    """Choose the number of samples to feed. None is dropped unless --size asks for it."""
    fixed = declared if isinstance(declared, int) else None
    match preparation.size:
        case (length,) if fixed in (None, length):
            check_size(length)
            return length
        case () if fixed is None or own <= fixed:
            return fixed or own
        case ():
            raise CommandError(
                f"it has {own} samples, but the model takes {fixed}. "
                f"To use only the first, give --size {fixed}."
            )
    raise CommandError(f"for sound, --size is the number of samples: {fixed or 'one number'}")
