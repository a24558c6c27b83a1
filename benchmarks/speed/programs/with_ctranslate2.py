"""Generates text with CTranslate2. It runs in the peers' environment."""

import json
import os
import pathlib
import sys
from collections.abc import Callable

from serving import make_parser, serve

# Its users need no PyTorch, which it would import for its converter if it found it.
sys.modules["torch"] = sys.modules["transformers"] = None

import ctranslate2  # noqa: E402

Split = Callable[[list[str]], list[list[str]]]
Join = Callable[[list[str]], str]


def load_tokenizer(folder: pathlib.Path, limit: int) -> tuple[Split, Join]:
    """Uses SentencePiece where the model has such a file, since that loads faster."""
    if (folder / "spiece.model").exists():
        import sentencepiece

        pieces = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"))

        def split_pieces(texts: list[str]) -> list[list[str]]:
            return [[*row[: limit - 1], "</s>"] for row in pieces.encode(texts, out_type=str)]

        return split_pieces, pieces.decode

    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(limit)

    def split(texts: list[str]) -> list[list[str]]:
        return [row.tokens for row in tokenizer.encode_batch(texts)]

    def join(tokens: list[str]) -> str:
        return tokenizer.decode([tokenizer.token_to_id(token) for token in tokens])

    return split, join


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--converted", required=True, help="The converted model's folder.")
    parser.add_argument("--precision", choices=["int8", "float32"], default="int8")
    parser.add_argument("--in_flight", type=int, default=1, help="Batches that share the cores.")
    options = parser.parse_args()

    folder = pathlib.Path(options.model)
    config = json.loads((folder / "config.json").read_text())
    forces_first_token = config.get("forced_bos_token_id") is not None
    split, join = load_tokenizer(folder, options.max_input_len)
    translator = ctranslate2.Translator(
        options.converted,
        compute_type=options.precision,
        inter_threads=options.in_flight,
        intra_threads=len(os.sched_getaffinity(0)) // options.in_flight,
    )

    def predict(texts: list[str]) -> list[str]:
        # Given max_batch_size, it sorts the rows by length and runs the batches in parallel.
        results = translator.translate_batch(
            split(texts),
            target_prefix=[["<s>"]] * len(texts) if forces_first_token else None,
            max_batch_size=options.batch_size,
            beam_size=options.beam_size,
            min_decoding_length=0,
            max_decoding_length=options.max_decode_len,
            no_repeat_ngram_size=config.get("no_repeat_ngram_size", 0),
        )
        return [join(result.hypotheses[0]) for result in results]

    serve(predict, options.data)


if __name__ == "__main__":
    main()
