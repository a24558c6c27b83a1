"""Scores tagging on UNER and question answering on XQuAD, here and in transformers.

    python benchmarks/span_results.py PEER_PYTHON DATA_FOLDER WORK_FOLDER [seqsmith|transformers]

It prints one JSON object for each case and side, with F1 on 0-100. PEER_PYTHON needs torch,
transformers and seqeval. Each finished run is kept in WORK_FOLDER, and is not run again.
"""

import gzip
import json
import pathlib
import statistics
import subprocess
import sys
from typing import Any

from seqsmith import pipeline
from seqsmith.model_fns.metrics.answers import answer_metrics

Job = dict[str, Any]
SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"
SQUAD_MODEL = "distilbert/distilbert-base-cased-distilled-squad"
SEEDS = 3
TRAINING_ARTICLES = 36  # Of XQuAD's 48.


def cases(data: pathlib.Path, work: pathlib.Path) -> dict[str, list[Job]]:
    articles = json.loads(gzip.decompress((data / "xquad/xquad.en.json.gz").read_bytes()))["data"]
    parts = {"all": articles, "train": articles[:TRAINING_ARTICLES]}
    parts["test"] = articles[TRAINING_ARTICLES:]
    xquad = {name: str(work / f"xquad-{name}.json") for name in parts}
    for name, part in parts.items():
        if not (path := pathlib.Path(xquad[name])).exists():
            path.write_text(json.dumps({"version": "1.1", "data": part}))
    uner = {name: str(data / f"uner/en_ewt-ud-{name}.iob2.gz") for name in ("dev", "test")}

    tagging = {"task": "tagging", "test": uner["test"]}
    answering = {"task": "question_answering", "max_input_len": 384, "overlap": 128}
    recipe = {"model": SMALL_BERT, "batch_size": 16, "learning_rate": 5e-4}
    new_tagger = tagging | recipe | {"train": uner["dev"], "epochs": 4}
    new_reader = answering | recipe | {"train": xquad["train"], "test": xquad["test"], "epochs": 2}
    return {
        "hub-tagging": [tagging | {"model": "dslim/bert-base-NER"}],
        "hub-answering": [answering | {"model": SQUAD_MODEL, "test": xquad["all"]}],
        "tuned-tagging": [new_tagger | {"seed": seed} for seed in range(SEEDS)],
        "tuned-answering": [new_reader | {"seed": seed} for seed in range(SEEDS)],
    }


def questions_in(path: str) -> list[dict[str, Any]]:
    articles = json.loads(pathlib.Path(path).read_text())["data"]
    return [q for article in articles for p in article["paragraphs"] for q in p["qas"]]


def predicted(model: str, job: Job, settings: dict[str, Any]) -> dict[str, Any]:
    """Returns a tagger's metrics, or the answer to each question by its id, as the peer does."""
    if job["task"] == "tagging":
        return pipeline.evaluate(model, job["test"], settings=settings)
    results = pipeline.predict(model, job["test"], settings=settings)
    pairs = zip(questions_in(job["test"]), results, strict=True)
    return {question["id"]: result["prediction"] for question, result in pairs}


def in_seqsmith(job: Job, model_dir: pathlib.Path) -> dict[str, Any]:
    model, settings = f"hf:{job['model']}", {}
    if "overlap" in job:
        settings = {"data.max_input_len": job["max_input_len"], "windows.overlap": job["overlap"]}
    if "train" not in job:
        return predicted(model, job, settings)
    settings["train"] = {key: job[key] for key in ("epochs", "batch_size", "seed")}
    # These make BERT's optimizer and schedule equal to those that transformers' Trainer uses.
    settings["optimizer"] = {"bias_correction": True, "warmup_steps": 0}
    settings["optimizer"]["learning_rate"] = job["learning_rate"]
    task = job["task"]
    pipeline.train(model_dir, job["train"], init_checkpoint=model, task=task, settings=settings)
    return predicted(str(model_dir), job, {})


def in_transformers(job: Job, python: str) -> dict[str, Any]:
    script = pathlib.Path(__file__).with_name("span_peer.py")
    return json.loads(subprocess.check_output([python, script, json.dumps(job)]))


def scored(job: Job, found: dict[str, Any]) -> dict[str, Any]:
    if job["task"] == "tagging":
        return found
    # transformers 5 has no SQuAD scorer. The tests compare ours with that of transformers 4.
    questions = questions_in(job["test"])
    pairs = [([x["text"] for x in q["answers"]], found.get(q["id"], "")) for q in questions]
    return answer_metrics(pairs)


def summary(results: list[dict[str, float]], task: str) -> dict[str, Any]:
    scale = 100 if task == "tagging" else 1
    names = ("precision", "recall") if task == "tagging" else ("exact_match",)
    found: dict[str, Any] = {
        name: round(scale * statistics.mean(result[name] for result in results), 2)
        for name in (*names, "f1")
    }
    if len(results) > 1:
        seeds = [round(scale * result["f1"], 2) for result in results]
        found |= {"f1_stdev": round(statistics.stdev(seeds), 2), "f1_seeds": seeds}
    return found


def main(python: str, data: str, work: str, *sides: str) -> None:
    folder = pathlib.Path(work).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    for case, jobs in cases(pathlib.Path(data).absolute(), folder).items():
        for side in sides or ("transformers", "seqsmith"):
            results = []
            for number, job in enumerate(jobs):
                path = folder / f"{case}-{side}-{number}.json"
                if not path.exists():
                    if side == "seqsmith":
                        result = in_seqsmith(job, path.with_suffix(""))
                    else:
                        result = in_transformers(job, python)
                    path.write_text(json.dumps(scored(job, result)))
                results.append(json.loads(path.read_text()))
            line = {"case": case, "side": side} | summary(results, jobs[0]["task"])
            print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
