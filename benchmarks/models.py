"""The real models that benchmarks and tests use, and feeds for them."""

import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import platformdirs
from huggingface_hub import hf_hub_download

from tenure.cli.arrays import Feeds

_WORD_IDS = (1000, 30000)  # BERT's vocabulary, without its special tokens
_IMAGE = (3, 224, 224)


def minilm() -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def resnet50(*, dynamic_batch: bool = False) -> Path:
    return _exported("microsoft/resnet-50", "AutoModelForImageClassification", dynamic_batch)


def dinov2(*, dynamic_batch: bool = False) -> Path:
    return _exported("facebook/dinov2-small", "AutoModel", dynamic_batch)


def tokens(batch: int, length: int) -> Feeds:
    """A padded batch as a tokenizer makes it: each row is at least half full, and one nearly."""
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
    return {"pixel_values": np.random.default_rng(0).standard_normal((batch, *_IMAGE), np.float32)}


def distinct_shapes(count: int) -> Sequence[tuple[int, int]]:
    """Batch sizes up to 4 with lengths from 8 to 127, in random order, and no pair twice."""
    shapes = [(batch, length) for batch in range(1, 5) for length in range(8, 128)]
    return [shapes[index] for index in np.random.default_rng(0).permutation(len(shapes))[:count]]


def _exported(repository: str, loader: str, dynamic_batch: bool) -> Path:
    """The model as PyTorch exports it, from the user's cache after the first time."""
    exporter = "_".join(f"{name}-{version(name)}" for name in ("torch", "transformers"))
    folder = platformdirs.user_cache_path("tenure-benchmarks") / exporter
    path = folder / f"{repository.replace('/', '--')}{'-dynamic' * dynamic_batch}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, path.name)
            _export(repository, loader, dynamic_batch, draft)
            draft.replace(path)
    return path


def _export(repository: str, loader: str, dynamic_batch: bool, path: Path) -> None:
    import torch
    import transformers

    model = getattr(transformers, loader).from_pretrained(repository).eval()
    example = torch.zeros(2 if dynamic_batch else 1, *_IMAGE)  # an axis of 1 would be fixed
    torch.onnx.export(
        model,
        (example,),
        path,
        input_names=["pixel_values"],
        dynamic_shapes=({0: "batch"},) if dynamic_batch else None,
        dynamo=True,
        external_data=False,
        verbose=False,
    )
