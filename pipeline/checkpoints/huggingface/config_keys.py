"""The keys of config.json that mean the same for every type of model in transformers."""

from seqsmith.data.errors import InputError
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.huggingface import generation

_RECORDS = (
    *("_*", "architectures", "model_type", "transformers_version", "name_or_path", "*dtype"),
    *("finetuning_task", "tokenizer_class", "processor_class", "transformers.js_config"),
    *("sbert_ce_default_activation_function", "sentence_transformers", "custom_pipelines"),
)
# These choose how transformers computes and returns a result, and not which result.
_MECHANICS = (
    *("use_cache", "output_*", "return_dict*", "torchscript", "use_bfloat16", "tf_legacy_loss"),
    *("gradient_checkpointing", "chunk_size_feed_forward", "attn_implementation", "xla_device"),
    "is_encoder_decoder",
)
# These act only while a model is trained.
_TRAINING = ("*dropout*", "*layerdrop", "initializer_*", "init_std", "loss_type")
# A model with a head reads these. The others carry them along.
_LABELS = ("id2label", "label2id", "num_labels", "problem_type")
# generation.py audits its keys. Only transformers' pipelines read the last two, and no model does.
_GENERATION: tuple[str, ...] = (*generation.CONFIG_KEYS, "*_token_id", "*_token_ids")
_GENERATION += ("prefix", "task_specific_params")
HARMLESS = (*_RECORDS, *_MECHANICS, *_TRAINING, *_LABELS, *_GENERATION)
"""Patterns for the keys that no family needs to read."""


def refuse_unsupported(config: Companions) -> None:
    """Refuses the keys that make any type of model compute what Seqsmith does not."""
    if config.get("quantization_config"):
        raise InputError(f"{config.path} has a quantization_config. Use unquantised weights.")
    classes = config.get("auto_map", {})
    if isinstance(classes, dict) and any("AutoModel" in name for name in classes):
        raise InputError(
            f"{config.path} has an auto_map, so the model is defined by code of its own, which "
            "Seqsmith does not run. If transformers' own class computes it, remove that key."
        )
    # adapter-transformers writes this key, with empty tables in it, for a model with no adapter.
    adapters = config.get("adapters")
    if not isinstance(adapters, dict) or adapters.get("adapters"):
        config.forbid("adapters")
    config.forbid("pruned_heads", "tie_encoder_decoder", "add_cross_attention")
    config.forbid("transformers_weights", "per_layer_config")


def architecture(config: Companions) -> str | None:
    """Returns the name of the class that the model was saved from."""
    names = config.get("architectures")
    return str(names[0]) if names and isinstance(names, list) else None
