"""How fast and how well each program classifies SST-2's dev set with DistilBERT."""

import operator

from bench import Bench
from contenders import Case
from models import DISTILBERT_SST2
from race import best_of_peers, race
from tables import median_and_range, print_table
from workloads import sst2

_LABELS = {"0": "NEGATIVE", "1": "POSITIVE"}


def classifying(bench: Bench) -> None:
    examples = sst2(bench.data, "dev", bench.size(872, quick=24))
    calls = [[row.inputs for row in examples]]
    case = Case(bench, DISTILBERT_SST2, beam_size=None, batch_size=32)
    contenders = [
        *(case.seqsmith("int8"), case.seqsmith_runtime("distribute")),
        *(case.transformers(), *case.onnxruntime()),
    ]
    results = race(bench, contenders, calls, bench.rounds(3))

    peers = best_of_peers(results)
    references = {
        "Accuracy": [_LABELS[row.targets] for row in examples],
        "Same label as transformers": peers["transformers"].predictions,
    }
    rows = {}
    for result in results:
        cells = {"Rows/s": median_and_range([len(examples) / x for x in result.seconds])}
        for peer, best in peers.items():
            cells[f"x {peer}"] = f"{best.median / result.median:.2f}"
        for heading, labels in references.items():
            matches = sum(map(operator.eq, result.predictions, labels))
            cells[heading] = f"{matches / len(examples):.2%}"
        rows[result.contender.name] = cells
    print_table(f"DistilBERT, {len(examples)} rows of SST-2's dev set", rows)
