"""Libraries that bring or fetch a pretrained model."""

import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

SENTENCES = [
    "A runtime loads a model.",
    "Tenure generates its own machine code, and needs no compiler at hand.",
    "Short.",
    "The quick brown fox jumps over the lazy dog, twice a day.",
]


def fastembed(folder):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    hf_hub_download(name, "onnx/model.onnx")
    for file in ("config", "tokenizer", "tokenizer_config", "special_tokens_map"):
        snapshot = Path(hf_hub_download(name, f"{file}.json")).parent
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    model = TextEmbedding(name, str(folder), specific_model_path=str(snapshot))
    return {
        "serial": [*model.embed(SENTENCES)],
        "parallel": [*model.embed(SENTENCES * 2, batch_size=2, parallel=2)],
    }


def piper(folder):
    from piper import PiperVoice, SynthesisConfig

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    path, _ = (hf_hub_download("rhasspy/piper-voices", name) for name in (file, f"{file}.json"))
    voice = PiperVoice.load(path, download_dir=folder, include_alignments=True)
    noiseless = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    chunks = [*voice.synthesize(" ".join(SENTENCES[:2]), noiseless, include_alignments=True)]
    return {
        "audio": np.concatenate([chunk.audio_float_array for chunk in chunks]),
        "alignments": np.concatenate([chunk.phoneme_id_samples for chunk in chunks]),
    }


def kokoro(folder):
    from kokoro_onnx import Kokoro

    voice = np.random.RandomState(7).normal(0, 0.1, (1, 1, 256)).astype(np.float32)
    np.savez(folder / "voices.npz", plain=voice)
    path = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    audio, _ = Kokoro(path, str(folder / "voices.npz")).create(SENTENCES[0], "plain", trim=False)
    return {"length": len(audio), "loudness": np.sqrt(np.mean(audio**2))}


def magika(_):
    from magika import Magika

    contents = [
        Path(json.__file__).read_bytes(),
        json.dumps([{"number": n, "text": text} for n, text in enumerate(SENTENCES)]).encode(),
        "".join(f"<html><body><p>{text}</p></body></html>\n" for text in SENTENCES).encode(),
        np.random.RandomState(0).bytes(3000),
    ]
    results = [*map(Magika().identify_bytes, contents)]
    return {"labels": [str(r.dl.label) for r in results], "scores": [r.score for r in results]}


def silero(_):
    import torch
    from silero_vad import load_silero_vad

    time = np.arange(32_000) / 16_000
    pitch = 2 * np.pi * (120 * time + 5 * np.sin(6 * time))
    vowel = sum(np.sin(n * pitch) * np.exp(-(((n - 6) / 4) ** 2)) for n in range(1, 20))
    audio = torch.from_numpy(np.float32(0.1 * vowel * np.maximum(np.sin(8 * time), 0)))
    streaming = load_silero_vad(onnx=True)
    return {
        "16 kHz": streaming.audio_forward(audio, 16_000).numpy(),
        "8 kHz": streaming.audio_forward(audio[::2], 8_000).numpy(),
        "sequence": load_silero_vad(sequence=True).audio_forward(audio.numpy()),
    }
