"""Writes the files with which sentence-transformers pools an exported encoder as `embed` does."""

import json

from seqsmith.pipeline.config.sections import Config

_SWITCHES = {
    "first": "pooling_mode_cls_token",
    "last": "pooling_mode_lasttoken",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len": "pooling_mode_mean_sqrt_len_tokens",
    "weighted_mean": "pooling_mode_weightedmean_tokens",
}


def export_files(config: Config) -> dict[str, bytes]:
    """Returns the content of each file by its path, in the form that every version reads."""
    paths = {"Transformer": "", "Pooling": "1_Pooling"}
    if config.embed.normalize:
        paths["Normalize"] = "2_Normalize"
    modules = [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for n, (kind, path) in enumerate(paths.items())
    ]
    pooling = {switch: ours == config.embed.pooling for ours, switch in _SWITCHES.items()}
    contents = {
        "modules.json": modules,
        "1_Pooling/config.json": {"word_embedding_dimension": config.model.hidden_size, **pooling},
        "sentence_bert_config.json": {"max_seq_length": config.data.max_input_len},
    }
    if config.data.prefix:
        prompt = {"prompts": {"prefix": config.data.prefix}, "default_prompt_name": "prefix"}
        contents["config_sentence_transformers.json"] = prompt
    return {path: json.dumps(content, indent=2).encode() for path, content in contents.items()}
