"""T5's and PEGASUS's tokenizers, which Seqsmith runs with SentencePiece itself."""

import dataclasses
import re

from seqsmith.data import files
from seqsmith.data.settings import Settings
from seqsmith.data.vocabularies import sentencepiece_proto as proto
from seqsmith.data.vocabularies.added import AddedToken
from seqsmith.data.vocabularies.sentencepieces import SPACE
from seqsmith.data.vocabulary import EOS, PAD, PEGASUS_RESERVED, PEGASUS_TOKENS, load_pieces
from seqsmith.pipeline.checkpoints.huggingface.tokenizer_classes import charsmap_of
from seqsmith.pipeline.checkpoints.huggingface.tokenizer_folder import TokenizerFolder

_SENTINEL = re.compile(r"<extra_id_\d+>")


def sentencepiece_settings(folder: TokenizerFolder, rows: int) -> tuple[bytes | None, Settings]:
    """Returns a SentencePiece model, or None if the folder has no pieces, and its settings."""
    is_pegasus = folder.kind == "Pegasus"
    shift = PEGASUS_RESERVED if is_pegasus else 0
    if is_pegasus and folder.options.get("offset", shift) != shift:
        raise folder.refusal("offset", f"Seqsmith reserves {shift} ids")
    model, later = _find_model(folder, shift)
    if model is None:
        return None, {}
    pieces = load_pieces(model, folder.find("spiece.model") or folder.folder)
    known = {piece: n + shift if n > EOS else n for piece, n in pieces.ids.items()}
    end = len(pieces) + shift
    for role, number in (("pad", PAD), ("eos", EOS)):
        if f"{role}_token" in folder.options and known.get(folder.token(role)) != number:
            raise folder.refusal(f"{role}_token", f"Seqsmith needs the piece with the id {number}")

    by_content = {x: AddedToken(x, n, is_piece=True) for n, x in enumerate(later, end)}
    by_content |= {token.content: token for token in folder.added_tokens()}
    tokens = sorted(by_content.values(), key=lambda x: rows if x.id is None else x.id)
    sentinels = 0 if is_pegasus else _count_sentinels(folder, tokens, known, end, rows)
    reserved = [token for token in tokens if EOS < (token.id or 0) <= EOS + shift]
    built_in = {*PEGASUS_TOKENS[:shift], *(token.content for token in pieces.own_tokens)}
    others = [
        token
        for token in tokens
        if token not in reserved
        and token.content not in built_in
        and not (_SENTINEL.fullmatch(token.content) and (sentinels or token.id is None))
    ]
    numbered = folder.number_tokens(others, known, end + sentinels, rows)
    # An entry needs its id only where its place in the list does not give it.
    renamed = [x for x in reserved if x.content != PEGASUS_TOKENS[(x.id or 0) - EOS - 1]]
    entries = [*renamed, *(dataclasses.replace(token, id=None) for token in numbered)]
    settings: Settings = {"vocab.add_tokens": tuple(token.to_entry() for token in entries)}
    if is_pegasus:
        return model, settings | {"vocab.layout": "pegasus"}
    return model, settings | {"vocab.layout": "t5", "vocab.sentinels": sentinels}


def _find_model(folder: TokenizerFolder, shift: int) -> tuple[bytes | None, list[str]]:
    """Returns the model, and the further pieces that tokenizer.json lists after the model's.

    transformers prefers tokenizer.json to spiece.model, and from version 5 on saves only that.
    """
    path = folder.find("spiece.model")
    stored = files.read_bytes(path) if path else None
    if not folder.pipeline:
        return stored, []
    whole = folder.pipeline["model"]["vocab"]
    vocab = whole[: EOS + 1] + whole[EOS + 1 + shift :]
    names = [piece for piece, _ in vocab]
    if stored:
        pieces = load_pieces(stored, str(path))
        is_same = names[: len(pieces)] == pieces.id_to_piece(range(len(pieces)))
        if is_same and _are_appended(vocab[len(pieces) :]):
            return stored, names[len(pieces) :]
    end = next((n for n, piece in enumerate(names) if _SENTINEL.fullmatch(piece)), len(names))
    end = end if _are_appended(vocab[end:]) else len(names)
    unknown_id = folder.pipeline["model"]["unk_id"]
    unknown_id -= shift if unknown_id > EOS + shift else 0
    kinds = {PAD: proto.CONTROL, EOS: proto.CONTROL, unknown_id: proto.UNKNOWN}
    fields = [
        proto.piece(x, score, kinds.get(n, proto.NORMAL))
        for n, (x, score) in enumerate(vocab[:end])
    ]
    return b"".join([*fields, proto.normalizer(charsmap_of(folder.pipeline))]), names[end:]


def _are_appended(vocab: list[tuple[str, float]]) -> bool:
    """Returns whether these are sentinels in T5's order, and then pieces that have no score."""
    names = [piece for piece, _ in vocab]
    count = sum(bool(_SENTINEL.fullmatch(name)) for name in names)
    return names[:count] == _sentinels(count) and not any(score for _, score in vocab[count:])


def _sentinels(count: int) -> list[str]:
    return [f"<extra_id_{n}>" for n in reversed(range(count))]


def _count_sentinels(
    folder: TokenizerFolder, tokens: list[AddedToken], known: dict[str, int], end: int, rows: int
) -> int:
    """Returns how many sentinels follow the `end` pieces, in the order of the t5 layout."""
    later = [token for token in tokens if token.id is not None and token.content not in known]
    listed = [token.content for token in later if _SENTINEL.fullmatch(token.content)]
    if listed:
        is_in_order = [token.content for token in later[: len(listed)]] == _sentinels(len(listed))
        count = len(listed) if is_in_order else 0
    elif "<extra_id_0>" in known:
        count = 0
    else:
        count = folder.options.get("extra_ids", 100)
        if not isinstance(count, int) or count < 0:
            raise folder.refusal("extra_ids", "must be a whole number")
        count = min([count, *(max((token.id or 0) - end, 0) for token in later)])
    room = max(rows - end, 0)
    # mT5's sentinels are among its pieces, and its table has no room for a second set.
    return 0 if count > room and f"{SPACE}<extra_id_0>" in known else min(count, room)
