import sys

import pytest
from sacrebleu.metrics import BLEU, CHRF

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.model_fns.metrics.translation import MetricsConfig, TranslationMetrics
from tests.support import PAIRS

EAGER = {"runtime.name": "distribute", "runtime.eager": True}
GERMAN = ["Die Katze schläft auf dem Tisch.", "Er kam «spät» nach Hause, sagt sie.", ""]
REFERENCES = [
    ["Die Katze schläft unter dem Tisch.", "Er kam spät nach Hause, sagte sie.", "Nein."],
    ["Auf dem Tisch schläft die Katze.", None, "Nein, danke."],
]
CHINESE = ["猫在桌子上睡觉，狗在门外。"], [["猫在桌子下睡觉，狗在门外。"]]


def measured(predictions, streams, tokenizer=None):
    metrics = TranslationMetrics(MetricsConfig(bleu_tokenizer=tokenizer))
    for prediction, *references in zip(predictions, *streams, strict=True):
        metrics.add(prediction, [text for text in references if text is not None])
    return metrics.results()


def of_sacrebleu(predictions, streams, tokenizer=None):
    found = {}
    for name, metric in {"bleu": BLEU(tokenize=tokenizer), "chrf": CHRF()}.items():
        found[name] = pytest.approx(metric.corpus_score(predictions, streams).score)
        found[f"{name}_signature"] = str(metric.get_signature())
    return found


@pytest.mark.parametrize(
    "case",
    [
        (GERMAN, REFERENCES[:1]),
        (GERMAN, REFERENCES),
        (GERMAN, REFERENCES, "intl"),
        (*CHINESE, "zh"),
        (*CHINESE, "13a"),
        (*CHINESE, "char"),
    ],
)
def test_scores_and_signatures_are_sacrebleus(case):
    assert measured(*case) == of_sacrebleu(*case)


def test_the_signature_tells_when_the_default_has_split_characters():
    assert "|tok:13a+unspaced-chars|" in measured(*CHINESE)["bleu_signature"]


def test_evaluate_prints_them_with_the_chosen_tokenizer(trained):
    rows, settings = PAIRS[:6], EAGER | {"metrics.bleu_tokenizer": "char"}
    texts = [row["prediction"] for row in pipeline.predict(trained, rows, settings=EAGER)]
    expected = of_sacrebleu(texts, [[row["targets"] for row in rows]], "char")
    result = pipeline.evaluate(trained, rows, settings=settings)
    assert {name: result[name] for name in expected} == expected
    assert result["chrf"] > 0


def test_a_tokenizers_missing_package_is_named_before_training(tiny, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "MeCab", None)
    with pytest.raises(InputError, match=r"sacrebleu\[ja\]"):
        pipeline.train(tmp_path, PAIRS, settings=tiny | {"metrics.bleu_tokenizer": "ja-mecab"})
