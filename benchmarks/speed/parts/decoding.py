"""How fast each program generates summaries: in batches, and one row at a time."""

import dataclasses
import operator
import statistics

from bench import Bench
from contenders import Case, Contender
from models import BART, T5, Model
from race import Result, best_of_peers, is_finalist, race
from tables import figure, median_and_range, print_table
from workloads import MAX_TARGET_LEN, scitldr

_SEARCHES = {1: "greedy", 4: "beam 4"}
_WITHOUT_AVX512 = [
    "ONEDNN_MAX_CPU_ISA=AVX2",
    "MKL_ENABLE_INSTRUCTIONS=AVX2",
    "CT2_FORCE_CPU_ISA=AVX2",
]


def int8(bench: Bench) -> None:
    # Each count is an even number of batches, so that two in flight leave no core idle.
    for model, count in ((T5, 96), (BART, 64)):
        texts = _abstracts(bench, model, count)
        for beam_size, search in _SEARCHES.items():
            title = f"{model.name}, int8, {search}, {len(texts)} rows"
            with bench.attempt(title):
                case = Case(bench, model, beam_size)
                contenders = [
                    case.predictor("int8"),
                    case.seqsmith("int8"),
                    *case.ctranslate2("int8"),
                ]
                _print_rates(title, model, race(bench, contenders, [texts], bench.rounds(3)))


def latency(bench: Bench) -> None:
    case = Case(bench, T5, beam_size=1, batch_size=1)
    calls = [[text] for text in _abstracts(bench, T5, 16)]
    contenders = [case.seqsmith("int8", "--predictor"), *case.ctranslate2("int8")]
    results = race(bench, contenders, calls, bench.rounds(3))
    rows = {}
    for result in results:
        cells = {
            "Median, ms": figure(1000 * result.median),
            "90th percentile, ms": figure(1000 * statistics.quantiles(result.seconds, n=10)[-1]),
            "Tokens a row": figure(_tokens(T5, result) / len(calls)),
        }
        for peer, best in best_of_peers(results).items():
            cells[f"Median / {peer}'s"] = f"{result.median / best.median:.2f}"
        rows[result.contender.name] = cells
    print_table(f"{T5.name}, int8, greedy, {len(calls)} rows one at a time", rows)


def float32(bench: Bench) -> None:
    for beam_size, count in ((1, 64), (4, 32)):
        texts = _abstracts(bench, T5, count)
        title = f"{T5.name}, float32, {_SEARCHES[beam_size]}, {len(texts)} rows"
        case = Case(bench, T5, beam_size)
        runtimes = [case.seqsmith_runtime(runtime) for runtime in bench.pythons]
        contenders = list(runtimes)
        with bench.attempt(f"{title}: the ONNX export"):
            contenders.append(case.seqsmith_export())
        contenders += [case.transformers(), *case.ctranslate2("float32")]
        results = race(bench, contenders, [texts], bench.rounds(1))
        _print_rates(title, T5, results)

        finalists = [result.contender for result in results if is_finalist(result, results)]
        contenders = runtimes + [x for x in finalists if x.program == "CTranslate2"]
        results = race(bench, [*map(_without_avx512, contenders)], [texts], bench.rounds(1))
        _print_rates(f"{title}, without AVX-512", T5, results)


def _without_avx512(contender: Contender) -> Contender:
    return dataclasses.replace(contender, command=["env", *_WITHOUT_AVX512, *contender.command])


def _abstracts(bench: Bench, model: Model, count: int) -> list[str]:
    return [row.inputs for row in scitldr(bench.data, "dev", bench.size(count), model.prefix)]


def _tokens(model: Model, result: Result) -> int:
    """Counts the generated tokens from the texts, so that all programs are counted alike."""
    return sum(model.length(text, MAX_TARGET_LEN) for text in result.predictions)


def _print_rates(title: str, model: Model, results: list[Result]) -> None:
    peers = best_of_peers(results)
    rows = {}
    for result in results:
        count, tokens = len(result.predictions), _tokens(model, result)
        cells = {
            "Rows/s": median_and_range([count / seconds for seconds in result.seconds]),
            "Tokens/s": figure(tokens / result.median),
        }
        for peer, best in peers.items():
            in_rows = best.median / result.median
            in_tokens = in_rows * tokens / _tokens(model, best)
            cells[f"x {peer}: rows, tokens"] = f"{in_rows:.2f}, {in_tokens:.2f}"
        same = sum(map(operator.eq, result.predictions, results[0].predictions))
        cells["Same text"] = f"{same / count:.0%}"
        rows[result.contender.name] = cells
    print_table(title, rows)
