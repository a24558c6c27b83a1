"""Predicts with Seqsmith, as `seqsmith predict` does or through a `Predictor`."""

import argparse

from serving import serve

from seqsmith.pipeline import Predictor
from seqsmith.pipeline.config.parsing import parse_assignments
from seqsmith.pipeline.inference.session import Session

_SHORT_ROWS = [{"inputs": "Yes."}]
_ONE_TOKEN = {"eval.batch_size": 1, "decode.max_decode_len": 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", required=True)
    parser.add_argument("--data", help="A JSON Lines file with the column `inputs`.")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--predictor", action="store_true")
    options = parser.parse_args()

    settings = parse_assignments(options.set)
    if options.predictor:
        results = Predictor(options.checkpoint, settings=settings).predict
    else:
        results = Session.open(options.checkpoint, _SHORT_ROWS, None, settings).results

    def predict(texts: list[str]) -> list[str]:
        return [result["prediction"] for result in results([{"inputs": text} for text in texts])]

    if settings.get("runtime.name") == "estimator":
        # Estimator builds its graph and reads the weights anew in each call.
        session = Session.open(options.checkpoint, _SHORT_ROWS, None, settings | _ONE_TOKEN)
        serve(predict, options.data, start_up=lambda: list(session.results(_SHORT_ROWS)))
    else:
        serve(predict, options.data)


if __name__ == "__main__":
    main()
