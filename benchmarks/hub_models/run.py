"""Compares eight hub models in Seqsmith and in transformers, in float32, on 104 real texts.

    python benchmarks/hub_models/run.py PEER_PYTHON DATA WORK [MODEL ...]

PEER_PYTHON has torch, transformers and sentence-transformers. Its outputs are kept in the folder
WORK, and are not computed again.
"""

import json
import pathlib
import subprocess
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from texts import masked, real_texts, target_of

from seqsmith import pipeline
from seqsmith.pipeline.inference.session import Session

MODELS = {
    "facebook/bart-base": "generated",
    "facebook/bart-large-cnn": "generated",
    "FacebookAI/roberta-base": "filled",
    "FacebookAI/xlm-roberta-base": "filled",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "classified",
    "distilbert/distilbert-base-cased-distilled-squad": "answered",
    "dslim/bert-base-NER": "tagged",
    "sentence-transformers/all-MiniLM-L6-v2": "embedded",
}
Outputs = dict[str, list]


def same(ours: Iterable[Any], theirs: Iterable[Any]) -> int:
    return sum(one == other for one, other in zip(ours, theirs, strict=True))


def largest_gap(ours: Iterable[Any], theirs: Iterable[Any]) -> str:
    gaps = [np.abs(np.subtract(one, other)).max() for one, other in zip(ours, theirs, strict=True)]
    return f"{max(gaps):.1e}"


def predict(model: str, texts: Iterable[str], key: str, settings: Any = None) -> list[Any]:
    rows = [{"inputs": text} for text in texts]
    return [result[key] for result in pipeline.predict(model, rows, settings=settings)]


def raw_outputs(model: str, rows: list[dict[str, str]]) -> Iterator[Any]:
    """Yields the network's outputs for each token, which `predict` turns into spans."""
    session = Session.open(model, rows, None, None)
    with session.encoded(rows, "predict") as examples:
        yield from session.engine.predict(examples, score=False)


def generated(model: str, texts: list[str], theirs: Outputs) -> str:
    rows = [{"inputs": text, "targets": target_of(text)} for text in texts]
    gap = largest_gap([x["log_prob"] for x in pipeline.score(model, rows)], theirs["log_prob"])
    # bart-base states no length, and transformers then writes 20 tokens.
    length = {"decode.max_decode_len": 20} if model.endswith("bart-base") else {}
    one_beam = length | {"decode.beam_size": 1}
    greedy = same(predict(model, texts, "prediction", one_beam), theirs["greedy"])
    beam = same(predict(model, texts, "prediction", length), theirs["defaults"])
    return f"A target's log-probability | {gap} | Greedy text: {greedy}. Beam text: {beam}."


def filled(model: str, texts: list[str], theirs: Outputs) -> str:
    results = list(pipeline.predict(model, [{"inputs": masked(text)} for text in texts]))
    gap = largest_gap([x["probabilities"][0] for x in results], theirs["probability"])
    tokens = same([x["prediction"][0] for x in results], theirs["token"])
    return f"A masked word's probability | {gap} | Likeliest token: {tokens}"


def classified(model: str, texts: list[str], theirs: Outputs) -> str:
    ours = [list(x.values()) for x in predict(model, texts, "probabilities")]
    return f"Each class's probability | {largest_gap(ours, theirs['probabilities'])} |"


def tagged(model: str, texts: list[str], theirs: Outputs) -> str:
    outputs = raw_outputs(model, [{"inputs": text} for text in texts])
    expected = theirs["probabilities"]
    ours = [x["probabilities"][: len(row)] for x, row in zip(outputs, expected, strict=True)]
    return f"Each token's tag probabilities | {largest_gap(ours, expected)} |"


def answered(model: str, texts: list[str], theirs: Outputs) -> str:
    outputs = raw_outputs(model, [{"question": target_of(x), "context": x} for x in texts])
    ours = []
    for output, expected in zip(outputs, theirs["probabilities"], strict=True):
        logits = np.stack([output["start_logits"], output["end_logits"]], -1)[: len(expected)]
        ours.append(np.exp(logits) / np.exp(logits).sum(0))
    gap = largest_gap(ours, theirs["probabilities"])
    return f"Each token's start and end probabilities | {gap} |"


def embedded(model: str, texts: list[str], theirs: Outputs) -> str:
    return (
        f"The embedding | {largest_gap(predict(model, texts, 'embedding'), theirs['embedding'])} |"
    )


def token_ids(model: str, texts: list[str]) -> Iterator[list[int]]:
    """Yields each text's ids as the tokenizer's own file numbers them."""
    network = pipeline.load_network(model)
    file_ids = network.vocabulary.file_ids or range(network.vocabulary.size)
    for text in texts:
        yield [file_ids[number] for number in network.tokenize(text)["input_ids"]]


if __name__ == "__main__":
    peer, data, work, *chosen = sys.argv[1:]
    texts = real_texts(pathlib.Path(data))
    pathlib.Path(work).mkdir(parents=True, exist_ok=True)
    print(f"| Model | Same ids, of {len(texts)} | Compared | Largest difference | Also the same |")
    print("|---|---|---|---|---|")
    for name in chosen or MODELS:
        stored = pathlib.Path(work, f"{name.partition('/')[2]}.json")
        if not stored.exists():
            script = pathlib.Path(__file__).with_name("peer.py")
            subprocess.run([peer, script, data, name, MODELS[name], stored], check=True)
        theirs = json.loads(stored.read_text())
        ids = same(token_ids(f"hf:{name}", texts), theirs["ids"])
        compared = globals()[MODELS[name]](f"hf:{name}", texts, theirs)
        print(f"| `{name}` | {ids} | {compared} |", flush=True)
