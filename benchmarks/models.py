"""The real models that benchmarks and tests use, and feeds for them."""

from collections.abc import Sequence
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks import exports
from tenure.cli.arrays import Feeds

_WORD_IDS = (1000, 30000)  # BERT's vocabulary, without its special tokens
_PHONEME_IDS = (14, 60)  # letters in both voices' tables


def minilm() -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def resnet50(*, dynamic_batch: bool = False) -> Path:
    return _vision("microsoft/resnet-50", "AutoModelForImageClassification", dynamic_batch)


def dinov2(*, dynamic_batch: bool = False) -> Path:
    return _vision("facebook/dinov2-small", "AutoModel", dynamic_batch)


def piper() -> Path:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return Path(hf_hub_download("rhasspy/piper-voices", voice))


def kokoro() -> Path:
    return Path(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))


def silero_vad() -> Path:
    return _bundled("silero-vad", "silero_vad/data/silero_vad.onnx")


def magika() -> Path:
    return _bundled("magika", "magika/models/standard_v3_3/model.onnx")


mobilenet = partial(exports.cached, "mobilenet-v2", exports.mobilenet)
whisper_encoder = partial(exports.cached, "whisper-tiny-encoder", exports.whisper_encoder)
distilgpt2 = partial(exports.cached, "distilgpt2", exports.distilgpt2)
forest = partial(exports.cached, "forest", exports.forest)


def tokens(batch: int, length: int) -> Feeds:
    """A padded batch of tokens. Every row is at least half full, and the first nearly full."""
    rng = np.random.default_rng([batch, length])
    lengths = rng.integers((length + 1) // 2, length, batch, endpoint=True)
    lengths[0] = length - length // 8
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {
        "input_ids": rng.integers(*_WORD_IDS, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }


def images(batch: int) -> Feeds:
    return {"pixel_values": noise(batch, *exports.IMAGE)}


def spectrogram() -> Feeds:
    return {"input_features": noise(1, *exports.MEL) / 2}


def piper_phonemes(length: int) -> Feeds:
    """Feeds for Piper, with scales that turn its noise off."""
    return {
        "input": np.random.default_rng(length).integers(*_PHONEME_IDS, (1, length)),
        "input_lengths": np.array([length]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def kokoro_phonemes(length: int) -> Feeds:
    """Feeds for Kokoro, with one of the few random voices whose output stays bounded."""
    ids = np.random.default_rng(length).integers(43, 69, (1, length))
    ids[:, [0, -1]] = 0
    voice = np.random.RandomState(7).normal(0, 0.1, (1, 256)).astype(np.float32)
    return {"input_ids": ids, "style": voice, "speed": np.ones(1, np.float32)}


def continuation(length: int, past: int) -> Feeds:
    cache = noise(1, exports.GPT2_HEADS, past, exports.GPT2_HEAD_SIZE)
    ids = np.random.default_rng([length, past]).integers(*_WORD_IDS, (1, length))
    layers = range(2 * exports.GPT2_LAYERS)
    return {"input_ids": ids} | {f"past.{number}": cache.copy() for number in layers}


def speech_frame() -> Feeds:
    """Feeds for silero-vad: 32 ms of sound at 16 kHz, after 4 ms of context."""
    return {"input": noise(1, 576) / 10, "state": noise(2, 1, 128) / 10, "sr": np.array(16000)}


def file_bytes(batch: int) -> Feeds:
    return {"bytes": np.random.default_rng(0).integers(0, 256, (batch, 2048), np.int32)}


def rows(count: int) -> Feeds:
    return {"X": 2 * noise(count, exports.FOREST_FEATURES)}


def single_rows(count: int) -> list[Feeds]:
    return [{"X": row[None]} for row in rows(count)["X"]]


def lengths(shortest: int, longest: int) -> list[int]:
    """Every length from `shortest` to `longest` once, in random order."""
    return np.random.default_rng(0).permutation(range(shortest, longest + 1)).tolist()


def distinct_shapes(count: int) -> Sequence[tuple[int, int]]:
    """Batch sizes up to 4 with lengths from 8 to 127, in random order, and no pair twice."""
    shapes = [(batch, length) for batch in range(1, 5) for length in range(8, 128)]
    return [shapes[index] for index in np.random.default_rng(0).permutation(len(shapes))[:count]]


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _vision(repository: str, loader: str, dynamic_batch: bool) -> Path:
    name = f"{repository.replace('/', '--')}{'-dynamic' * dynamic_batch}"
    return exports.cached(name, partial(exports.vision, repository, loader, dynamic_batch))


def _bundled(package: str, file: str) -> Path:
    return Path(str(distribution(package).locate_file(file)))
