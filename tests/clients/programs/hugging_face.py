"""Optimum and sentence-transformers, on tiny seeded models. These need transformers 4."""

import sys

# transformers imports torchvision if it can, and PyPI's build does not load beside a CPU PyTorch.
sys.modules["torchvision"] = None

import optimum.onnxruntime as optimum  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from sentence_transformers import SentenceTransformer  # noqa: E402

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmnopqrstuvwxyz"]
SENTENCES = ["a b c d e f g", "z y", "q"]
TOKENS = {
    "input_ids": torch.tensor([[5, 9, 20, 7, 11], [0, 0, 13, 6, 28]]),
    "attention_mask": torch.tensor([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]]),
}
SPEECH = {"input_features": torch.sin(torch.arange(2 * 8 * 3000.0) ** 2).reshape(2, 8, 3000)}

# Wide weights, so that the next token depends on the context and is never a near tie.
COMMON = {"vocab_size": len(WORDS), "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
BERT = transformers.BertConfig(**COMMON, **SIZES, num_hidden_layers=1, initializer_range=0.3)
LLAMA = transformers.LlamaConfig(
    **COMMON, **SIZES, num_hidden_layers=2, num_key_value_heads=2, initializer_range=0.3
)
T5 = transformers.T5Config(
    **COMMON,
    d_model=32,
    d_kv=8,
    d_ff=48,
    num_heads=4,
    num_layers=1,
    decoder_start_token_id=0,
    tie_word_embeddings=False,
)
WHISPER = transformers.WhisperConfig(
    **COMMON,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
    d_model=32,
    num_mel_bins=8,
    init_std=0.3,
    decoder_start_token_id=2,
    begin_suppress_tokens=None,
)
GENERATORS = {
    "causal": (optimum.ORTModelForCausalLM, LLAMA, TOKENS),
    "seq2seq": (optimum.ORTModelForSeq2SeqLM, T5, TOKENS),
    "speech": (optimum.ORTModelForSpeechSeq2Seq, WHISPER, SPEECH),
}


def seeded(kind, config, folder):
    """Save a PyTorch model of the kind that this class of Optimum's wraps."""
    torch.manual_seed(0)
    kind.auto_model_class.from_config(config).save_pretrained(folder)
    return folder


def with_and_without_binding(kind, config, folder):
    """Export a model, save it, and load it in each way."""
    kind.from_pretrained(seeded(kind, config, folder), export=True).save_pretrained(folder / "onnx")
    for way, bound in {"plain": False, "bound": True}.items():
        model = kind.from_pretrained(folder / "onnx", use_io_binding=bound)
        assert model.use_io_binding == bound
        yield way, model


def features(folder):
    loaded = with_and_without_binding(optimum.ORTModelForFeatureExtraction, BERT, folder / "bert")
    return {f"features {way}": model(**TOKENS).last_hidden_state for way, model in loaded}


def generation(folder):
    results = {}
    for name, (kind, config, inputs) in GENERATORS.items():
        for way, model in with_and_without_binding(kind, config, folder / name):
            for beams in (1, 2):
                output = model.generate(
                    **inputs,
                    min_new_tokens=6,
                    max_new_tokens=6,
                    num_beams=beams,
                    return_dict_in_generate=True,
                    output_logits=True,
                )
                results[f"{name} {way} tokens of {beams}"] = output.sequences
                results[f"{name} {way} logits of {beams}"] = torch.stack(output.logits)
    return results


def sentences(folder):
    source = seeded(optimum.ORTModelForFeatureExtraction, BERT, folder / "sentences")
    (source / "vocab.txt").write_text("\n".join(WORDS))
    transformers.BertTokenizerFast(source / "vocab.txt").save_pretrained(source)
    exported = SentenceTransformer(str(source), backend="onnx")
    exported.save_pretrained(str(folder / "saved"))
    reloaded = SentenceTransformer(str(folder / "saved"), backend="onnx")
    return {
        "sentences exported": exported.encode(SENTENCES),
        "sentences reloaded": reloaded.encode(SENTENCES, batch_size=2),
    }


def inference(folder):
    return features(folder) | sentences(folder)


def optimisation(folder):
    """Optimum's wrappers of onnxruntime's tools, on the model that `features` exported."""
    kind, source = optimum.ORTModelForFeatureExtraction, folder / "bert/onnx"
    optimum.ORTOptimizer.from_pretrained(source).optimize(
        optimum.AutoOptimizationConfig.O2(), folder / "optimized"
    )
    optimum.ORTQuantizer.from_pretrained(source).quantize(
        optimum.AutoQuantizationConfig.avx2(is_static=False), folder / "quantized"
    )
    models = {
        name: kind.from_pretrained(folder / name, file_name=f"model_{name}.onnx")
        for name in ("optimized", "quantized")
    }
    return {name: model(**TOKENS).last_hidden_state for name, model in models.items()}


def everything(folder):
    return inference(folder) | generation(folder) | optimisation(folder)
