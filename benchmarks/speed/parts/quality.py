"""What int8 does to summaries of SciTLDR's test set."""

import operator
import statistics

from bench import Bench
from contenders import Case
from models import BART, T5, Model
from race import race
from rouge_score.rouge_scorer import RougeScorer
from tables import print_table
from workloads import scitldr


def quality(bench: Bench) -> None:
    for model, count in ((T5, 320), (BART, 96)):
        with bench.attempt(f"quality of {model.name}"):
            _compare(bench, model, bench.size(count))


def _compare(bench: Bench, model: Model, count: int) -> None:
    examples = scitldr(bench.data, "test", count, model.prefix)
    case = Case(bench, model, beam_size=1)
    exact = case.seqsmith_runtime("distribute")
    contenders = [exact, case.seqsmith("int8"), case.ctranslate2("int8")[0]]
    results = race(bench, contenders, [[row.inputs for row in examples]], rounds=1)
    [exact_texts] = [result.predictions for result in results if result.contender is exact]

    scorer = RougeScorer(["rougeL"], use_stemmer=True)

    def scores(texts: list[str]) -> list[float]:
        pairs = zip(examples, texts, strict=True)
        return [100 * scorer.score(row.targets, text)["rougeL"].fmeasure for row, text in pairs]

    rows = {}
    for result in results:
        cells = {"ROUGE-L": f"{statistics.mean(scores(result.predictions)):.2f}"}
        if result.contender is not exact:
            changes = list(map(operator.sub, scores(result.predictions), scores(exact_texts)))
            error = statistics.stdev(changes) / len(changes) ** 0.5
            same = sum(map(operator.eq, result.predictions, exact_texts))
            cells["Change (standard error)"] = f"{statistics.mean(changes):+.2f} ({error:.2f})"
            cells["Same text as float32"] = f"{same / len(examples):.0%}"
        rows[result.contender.name] = cells
    print_table(f"{model.name}, greedy, {len(examples)} rows of SciTLDR's test set", rows)
