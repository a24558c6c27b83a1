"""What transformers' encoder-decoder models have in common, for import and for export."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.data.vocabulary import EOS, PAD, Vocabulary
from seqsmith.model_fns.networks.layout import transformer_weights
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.conversion import Naming, Store
from seqsmith.pipeline.checkpoints.huggingface import generation, tokenizer_json
from seqsmith.pipeline.checkpoints.protocol import Export, Import
from seqsmith.pipeline.checkpoints.transforms import Rename, Tensors
from seqsmith.pipeline.config.sections import Config

T5_IDS = {"pad_token_id": PAD, "eos_token_id": EOS, "decoder_start_token_id": PAD}
_OUTPUT_TABLE = "lm_head.weight"
_EMBEDDING = re.compile(r"(model\.)?(shared|(en|de)coder\.embed_tokens)\.weight")


def embedding_names(store: Store) -> list[str]:
    """Returns the names of the embedding table, which a folder may hold several copies of."""
    names = [name for name in store.shapes if _EMBEDDING.fullmatch(name)]
    if not names:
        raise InputError(
            f"{store.location} has no embedding table. Fetch all its .safetensors files."
        )
    return names


def vocabulary_settings(store: Store, config: Companions) -> Settings:
    """Returns the `vocab` settings of a folder whose tables are in the order of our ids."""
    rows = store.shape(embedding_names(store)[0])[0]
    described = {**config.values, "model_type": config.get("model_type", "t5")}
    return tokenizer_json.vocabulary_settings(config.folder, described, rows)


def read(
    store: Store,
    config: Companions,
    settings: Settings,
    naming: Naming,
    ignored: tuple[str, ...],
    *,
    special_ids: Mapping[str, int] = T5_IDS,
) -> Import:
    """Adds the embedding and output tables to a family's settings and naming.

    Args:
        ignored: The endings of the names of tensors that are no weights.
        special_ids: The ids that the config must give, by its keys.
    """
    # A config may give an id as a list of one.
    config.require({key: x for key, x in special_ids.items() if config.get(key) != [x]})
    names = embedding_names(store)
    shared = next((name for name in names if "shared" in name), names[0])
    encoder, decoder = (
        next((name for name in names if stack in name), shared) for stack in ("encoder", "decoder")
    )
    tables = {"embeddings/weights": encoder}
    is_shared = store.are_equal(encoder, decoder)
    if not is_shared:
        tables["decoder/embeddings/weights"] = decoder
    # transformers 5 calls every T5 tied, so only the output table itself can tell.
    output = _OUTPUT_TABLE if _OUTPUT_TABLE in store.shapes else shared
    is_tied = bool(config.get("tie_word_embeddings", True))
    if is_tied or output == _OUTPUT_TABLE:
        is_tied = is_tied and store.are_equal(output, decoder)
        if not is_tied:
            tables["logits/weights"] = output
    copies = {*names, _OUTPUT_TABLE} - set(tables.values())
    found = {"model.tie_embeddings": is_tied, "model.share_embeddings": is_shared}
    exact = {ours: Rename(name) for ours, name in tables.items()}
    config.get("vocab_size")  # The table's shape decides, since resizing may leave this behind.
    return Import(
        settings | found | {"model.vocab_size": store.shape(encoder)[0]},
        dataclasses.replace(naming, exact={**naming.exact, **exact}),
        ignored=[name for name in store.shapes if name in copies or name.endswith(ignored)],
        owns_vocabulary=True,
    )


def can_export(config: Config, vocabulary: Vocabulary) -> bool:
    """Returns whether a model has both stacks, and a vocabulary whose ids are T5's."""
    has_both_stacks = config.model.num_encoder_layers > 0 and config.model.num_decoder_layers > 0
    keeps_ids = vocabulary.is_tokenizer_json and not (vocabulary.file_ids or vocabulary.bos_id)
    return has_both_stacks and (vocabulary.is_sentencepiece or keeps_ids)


def network_weights(config: Config, weights: Tensors) -> Tensors:
    """Returns the Transformer's weights, without those that a task has added."""
    return {name: weights[name] for name in transformer_weights(config.model)}


def export(
    config: Config, vocabulary: Vocabulary, tensors: Tensors, model_json: dict[str, Any]
) -> Export:
    """Completes a family's own keys of config.json to a folder with T5's special ids."""
    common = {
        "is_encoder_decoder": True,
        "vocab_size": config.model.vocab_size,
        "tie_word_embeddings": config.model.tie_embeddings,
    }
    json_files = {
        "config.json": model_json | T5_IDS | common,
        generation.FILE: generation.write(config),
    }
    tokenizer = tokenizer_json.export_files(vocabulary, model_json["model_type"])
    return Export(tensors, json_files, files=tokenizer)
