"""A tiny job of each built-in task beside seq2seq: (task, settings, rows)."""

from tests.support import PAIRS

SMALL = {"model.hidden_size": 16, "model.filter_size": 32, "model.num_heads": 2}
SMALL |= {"model.num_encoder_layers": 1, "model.num_decoder_layers": 1, "data.max_input_len": 16}
BERT = SMALL | {"warm_start.preset": "bert-tiny", "vocab.unit": "words"}
LABELLED = [
    {
        "inputs": row["inputs"],
        "other": row["targets"],
        "targets": "cat" if "cat" in row["inputs"] else "none",
        "words": 100 + 10 * len(row["inputs"].split()),
        "trust": 1 + number % 3,
    }
    for number, row in enumerate(PAIRS)
]
PETS = ("cat", "dog")
MANY_LABELS = [row | {"targets": [x for x in PETS if x in row["inputs"]]} for row in PAIRS]
TAGGED = [
    row | {"targets": ["B-PET" if word in PETS else "O" for word in row["inputs"].split()]}
    for row in PAIRS
]
ASKED = [
    {"question": "cat", "context": row["inputs"], "answers": row["inputs"].split()[-1:] * (n % 3)}
    for n, row in enumerate(PAIRS)
]
STREAM = SMALL | {"lm.block_len": 4, "lm.span": 6, "lm.ramp": 2, "lm.eval_streams": 7}
STREAM |= {"train.batch_size": 8, "decode.max_decode_len": 3}
TEXT_TO_TEXT = SMALL | {"warm_start.preset": "tiny", "vocab.unit": "words", "vocab.sentinels": 3}
TEXT_TO_TEXT |= {"data.max_target_len": 8, "model.activation": "gelu"}
DOCUMENTS = [{"inputs": f"{row['inputs']} . {row['targets']} . cat ."} for row in PAIRS]
_RELAX = {"reward.metric": "rougeL", "reward.method": "relax", "reward.weight": 0.5}
_RELAX |= {"reward.mix": "switch"}
_BOTH = {"data.pair_column": "other", "heads.regression_column": "words"}
CASES = {
    "two heads": ("classification", BERT | _BOTH | {"data.weight_column": "trust"}, LABELLED),
    "multi_label": ("multi_label", BERT, MANY_LABELS),
    # These lengths make several windows of most rows.
    "tagging": ("tagging", BERT | {"data.max_input_len": 7}, TAGGED),
    "question_answering": ("question_answering", BERT | {"data.max_input_len": 8}, ASKED),
    "masked_lm": ("masked_lm", BERT | {"data.weight_column": "trust"}, LABELLED),
    "causal_lm": ("causal_lm", BERT | {"decode.max_decode_len": 3}, LABELLED),
    "expire-span": ("lm", STREAM | {"lm.attention": "expire"}, PAIRS),
    "lstm": ("lm", STREAM | {"lm.network": "lstm", "decode.beam_size": 2}, PAIRS),
    "gap sentences with RELAX": ("gap_sentences", TEXT_TO_TEXT | _RELAX, DOCUMENTS),
}
