"""Semantic search with MiniLM: rank sentences by meaning, not by the words that they share.

It needs two more packages:

    pip install huggingface_hub "tokenizers<1"
    python examples/semantic_search.py "your own question"
"""

import sys
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tenure as ort

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUESTION = "My laptop won't turn on. What should I try?"
SENTENCES = [
    "If the computer seems dead, charge it and hold the power button for ten seconds.",
    "A full disk makes every program slow, so delete the files you no longer need.",
    "Restart the router when the wireless network keeps dropping.",
    "Back up your photos to a second drive at least once a month.",
    "A long passphrase is harder to guess than a short, clever password.",
    "The printer jams whenever the paper is damp.",
    "Let the dough rise overnight for a loaf with more flavour.",
    "Salt the water generously before you add the pasta.",
    "Onions turn sweet and brown after an hour over low heat.",
    "A sharp knife is safer than a blunt one.",
    "Green tea tastes bitter if the water is boiling.",
    "Rest a roast for ten minutes before you carve it.",
    "The night train reaches Vienna shortly after dawn.",
    "Flights are usually cheapest in the middle of the week.",
    "Check that your passport is valid for six more months.",
    "The mountain pass closes with the first heavy snow.",
    "Ferries to the islands leave the harbour every hour.",
    "Turn left at the bridge and try the inn by the river.",
    "Octopuses can open jars and squeeze through tiny gaps.",
    "Bees dance to tell the hive where the flowers are.",
    "A puppy needs short walks and a great deal of sleep.",
    "Swallows fly south when the insects disappear in autumn.",
    "Tomatoes want deep watering and six hours of sun.",
    "Prune apple trees in winter, while they are dormant.",
    "Light from the sun takes about eight minutes to reach us.",
    "The moon's gravity raises two tides a day.",
    "Ice floats because it is less dense than liquid water.",
    "Vaccines teach the immune system to recognise a germ.",
    "Earthquakes happen where plates of the crust grind past each other.",
    "Compound interest rewards those who start saving early.",
    "Prices rise when too much money chases too few goods.",
    "Pay off the debt with the highest interest rate first.",
    "The goalkeeper saved a penalty in the last minute.",
    "Marathon runners ease off their training before the race.",
    "The orchestra tunes to the oboe before the concert begins.",
    "A dark, cool bedroom helps you fall asleep.",
]


def embed(session: ort.InferenceSession, tokenizer: Tokenizer, texts: list[str]) -> np.ndarray:
    """A unit vector for each text: the direction of the mean of its tokens' states."""
    encodings = tokenizer.encode_batch(texts)
    mask = np.array([encoding.attention_mask for encoding in encodings])
    feeds = {
        "input_ids": np.array([encoding.ids for encoding in encodings]),
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }
    (states,) = session.run(["last_hidden_state"], feeds)
    sums = (states * mask[:, :, None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main(question: str) -> None:
    model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()  # to the longest text of a batch

    print("Loading MiniLM. Only the first load compiles it for this CPU...", file=sys.stderr)
    start = time.perf_counter()
    with ort.InferenceSession(model) as session:
        loaded = time.perf_counter()
        library = embed(session, tokenizer, SENTENCES)
        indexed = time.perf_counter()
        scores = library @ embed(session, tokenizer, [question])[0]
        searched = time.perf_counter()

    print(question)
    for rank, index in enumerate(np.argsort(-scores)[:5], 1):
        print(f"  {rank}. {scores[index]:.2f}  {SENTENCES[index]}")
    print(
        f"Loaded in {loaded - start:.1f} s, "
        f"embedded {len(SENTENCES)} sentences in {(indexed - loaded) * 1000:.0f} ms, "
        f"searched in {(searched - indexed) * 1000:.0f} ms."
    )


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or QUESTION)
