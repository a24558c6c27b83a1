"""Gap sentences and span corruption."""

import gzip
import itertools
import json
from collections import Counter

import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.data.corruption import choose_sentences, choose_spans
from seqsmith.data.examples import encode_cached
from seqsmith.data.row import Row, state_of
from seqsmith.model_fns.metrics.text import words
from seqsmith.pipeline.config.parsing import parse_settings
from seqsmith.pipeline.jobs.resolve import resolve_job
from tests.support import PAIRS, shared
from tests.task_cases import TEXT_TO_TEXT

pytestmark = pytest.mark.newest_tensorflow

TEXT = "Cats sleep here. The of and it is! Cats chase dogs. Birds sing? Dogs chase birds."


def job_of(task, settings, rows=({"inputs": TEXT},)):
    settings = TEXT_TO_TEXT | {"data.max_input_len": 64, "data.max_target_len": 64} | settings
    return resolve_job(parse_settings(settings), task, None, list(rows), training=True)


def choice(sentences, strategy, ratio, seed=0):
    counts = [Counter(words(sentence)) for sentence in sentences]
    return choose_sentences(counts, strategy, ratio, np.random.RandomState(seed))


def test_strategies_choose_what_rouge_score_says_on_real_abstracts():
    scorer = RougeScorer(["rouge1"])
    with gzip.open(shared("data/scitldr/dev.jsonl.gz"), "rt") as file:
        documents = [json.loads(line)["source"] for line in itertools.islice(file, 20)]
    for sentences in (x for x in documents if "".join(x).isascii()):

        def rouge(numbers, sentences=sentences):
            rest = (x for number, x in enumerate(sentences) if number not in numbers)
            chosen = " ".join(sentences[number] for number in numbers)
            return round(scorer.score(" ".join(rest), chosen)["rouge1"].fmeasure, 9), numbers[-1]

        places, count, grown = range(len(sentences)), max(1, int(len(sentences) * 0.45)), []
        top = sorted(places, key=lambda n: rouge([n]))[-count:]
        assert choice(sentences, "rouge", 0.45) == sorted(top)
        runs = (list(places[n : n + count]) for n in places[: len(places) - count + 1])
        assert choice(sentences, "continuous_rouge", 0.45) == max(runs, key=rouge)
        for _ in range(count):
            grown = max(([*grown, n] for n in places if n not in grown), key=rouge)
        assert choice(sentences, "greedy_rouge", 0.45) == sorted(grown)


def test_the_number_of_gaps_ties_and_draws():
    same = ["a b"] * 20
    assert (choice(same, "rouge", 0.1), choice(same, "lead", 0.1)) == ([18, 19], [0, 1])
    assert (choice(same, "none", 0.5), choice(same, "lead", 0), choice([], "rouge", 1)) == (
        [],
        [0],
        [],
    )
    dynamic, drawn = (
        [choice(same, x, 0.5, n) for n in range(200)] for x in ("dynamic_rouge", "random")
    )
    assert {len(chosen) for chosen in dynamic} == set(range(3, 10))
    for choices in (dynamic, drawn):
        times = np.bincount(np.concatenate(choices))
        assert times.min() > times.max() / 2


@pytest.mark.parametrize(("layout", "gap"), [("pegasus", "<2>"), ("t5", "<extra_id_0>")])
def test_gaps_are_marked_and_stop_words_do_not_count(layout, gap):
    settings = {"pretrain.strategy": "rouge", "pretrain.keep_rate": 0, "vocab.layout": layout}
    row = Row({"inputs": f"{TEXT} The of and it is!"}, "here")
    pair = job_of("gap_sentences", settings).task.pair(row)
    assert pair.references() == ["Cats chase dogs. Dogs chase birds."]
    kept = "Cats sleep here. The of and it is!"
    assert pair.input_text() == f"{kept} {gap} Birds sing? {gap} The of and it is!"


def test_copies_have_draws_of_their_own_and_a_long_document_keeps_its_gaps():
    settings = {"pretrain.strategy": "hybrid", "vocab.layout": "pegasus", "pretrain.copies": 300}
    task = job_of("gap_sentences", settings | {"data.max_input_len": 13}).task
    row, examples = Row({"inputs": TEXT}, "here"), []
    for state_of(row).copy in range(300):
        examples.append(task.encode(row, targets=True))
    assert {example["inputs"][0] for example in examples} == {5, 6, 7}
    assert np.mean([2 in example["inputs"] for example in examples]) == pytest.approx(0.9, abs=0.05)
    targets = {task.vocabulary.decode(example["targets"]) for example in examples}
    assert targets == {"Cats sleep here.", "The of and it is!", "Cats chase dogs."}
    assert encode_cached(task, [{"inputs": TEXT}, {"inputs": " "}], training=True).count == 300


def test_gaps_keep_their_spaces_and_fit_the_target():
    settings = {"vocab.unit": "characters", "pretrain.strategy": "lead", "pretrain.keep_rate": 0}
    settings |= {"pretrain.sentence_ratio": 1, "data.max_input_len": 99, "data.max_target_len": 40}
    pair = job_of("gap_sentences", settings).task.pair(Row({"inputs": TEXT}, "here"))
    assert 0 < len(pair.target_ids()) < 40
    kept = pair.input_text().replace(" <extra_id_0> ", "").replace("<extra_id_0>", "")
    assert Counter(kept + pair.references()[0]) >= Counter(TEXT)


def test_spans_hide_the_right_share_and_the_target_restores_the_text():
    spans = choose_spans(200, 0.15, 3, np.random.RandomState(0))
    assert (len(spans), sum(end - start for start, end in spans), spans[-1][1]) == (10, 30, 200)
    assert min(np.diff([0, *itertools.chain(*spans)])) >= 1
    for length, limit in itertools.product([1, 2, 30, 500], [8, 64]):
        rows = [{"inputs": " ".join(f"w{n}" for n in range(length))}]
        task = job_of("span_corruption", {"data.max_target_len": limit}, rows).task
        inputs, targets = task.encode(Row(rows[0], "here"), targets=True).values()
        hidden = {}
        for token in targets[:-1]:
            if not task.vocabulary.is_piece(token):
                span = hidden[token] = []
            else:
                span.append(token)
        restored = [i for token in inputs[:-1] for i in hidden.get(token, [token])]
        assert rows[0]["inputs"].startswith(task.vocabulary.decode(restored))
        assert len(restored) >= min(length, 30)
        assert list(hidden) == [task.vocabulary.size - 1 - n for n in range(len(hidden))]


def test_an_adapted_checkpoint_is_then_fine_tuned_as_seq2seq(trained, tmp_path):
    settings = {"runtime.name": "distribute", "runtime.eager": True, "train.steps": 1}
    documents = [{"inputs": row["inputs"]} for row in PAIRS]
    adapted, tuned = tmp_path / "adapted", tmp_path / "tuned"
    pipeline.train(
        adapted, documents, init_checkpoint=trained, task="span_corruption", settings=settings
    )
    pipeline.train(tuned, PAIRS, init_checkpoint=adapted, settings=settings)
    assert json.loads((tuned / "seqsmith.json").read_text())["task"] == "seq2seq"
    with pytest.raises(
        InputError, match=r"only its start would be scored\. Raise data.max_target_len"
    ):
        list(pipeline.score(tuned, PAIRS, settings={"data.max_target_len": 2}))
    with pytest.raises(InputError, match="needs T5's sentinels"):
        job_of("span_corruption", {"vocab.layout": "pegasus"})
