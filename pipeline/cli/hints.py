"""Says what to type in place of a command or a flag that does not exist."""

import difflib
from collections.abc import Iterable

from seqsmith.pipeline.cli.command import Command
from seqsmith.pipeline.cli.flags import COMMANDS

# Under this similarity, names share a word such as "steps" but mean different things.
_CLOSE_ENOUGH = 0.8
_CLOSE_ENOUGH_IF_SHORT = 0.65  # One wrong letter in three.
# The flags of BERT, of transformers' Trainer and of its `generate`. Each maps to our equivalents,
# of which the first that the command takes is offered. A name with a dot is a setting.
_EQUIVALENTS = {
    "model model_name_or_path model_name": ("init_checkpoint", "checkpoint"),
    "init_checkpoint": ("checkpoint",),
    "output output_dir output_file": ("output", "output_dir", "model_dir"),
    "train_file": ("train_data",),
    "validation_file dev_file": ("eval_data", "data"),
    "test_file predict_file input_file": ("data",),
    "bert_config_file config_name": ("model_config",),
    "vocab_file tokenizer_name": ("vocab",),
    "do_lower_case": ("vocab.lowercase",),
    "text_column text_column_name text_column_names": ("inputs_column",),
    "summary_column label_column label_column_name": ("targets_column",),
    "source_prefix": ("prefix",),
    "max_seq_length max_source_length": ("max_input_len",),
    "max_target_length": ("max_target_len",),
    "train_batch_size": ("batch_size",),
    "num_train_epochs epochs": ("train_epochs",),
    "max_steps num_train_steps steps": ("train_steps",),
    "lr": ("learning_rate",),
    "optim": ("optimizer",),
    "lr_scheduler_type": ("schedule",),
    "warmup_steps num_warmup_steps": ("optimizer.warmup_steps",),
    "weight_decay": ("optimizer.weight_decay",),
    "max_grad_norm": ("optimizer.clip_norm",),
    "adam_beta1": ("optimizer.beta1",),
    "adam_beta2": ("optimizer.beta2",),
    "adam_epsilon": ("optimizer.epsilon",),
    "label_smoothing_factor label_smoothing": ("loss.label_smoothing",),
    "gradient_checkpointing": ("train.recompute",),
    "save_steps": ("save_checkpoints_steps",),
    "save_total_limit keep_checkpoint_max": ("train.keep_checkpoints",),
    "logging_steps": ("train.log_steps",),
    "eval_steps": ("eval.every_steps",),
    "eval_on_start": ("eval.at_start",),
    "max_eval_samples": ("eval.rows",),
    "eval_batch_size predict_batch_size per_device_eval_batch_size": ("eval.batch_size",),
    "metric_for_best_model": ("eval.metric",),
    "greater_is_better": ("eval.higher_is_better",),
    "early_stopping_patience": ("eval.patience",),
    "num_beams generation_num_beams": ("beam_size",),
    "max_new_tokens generation_max_length": ("max_decode_len",),
    "min_new_tokens": ("decode.min_decode_len",),
    "n_best num_return_sequences": ("num_candidates",),
    "temperature do_sample": ("decode.temperature",),
    "min_length": ("decode.min_decode_len",),
    "length_penalty": ("decode.beam_alpha",),
    "early_stopping": ("decode.early_stopping",),
    "no_repeat_ngram_size": ("decode.no_repeat_ngram_size",),
    "repetition_penalty": ("decode.repetition_penalty",),
    "max_answer_length": ("answers.max_len",),
    "version_2_with_negative": ("answers.allow_empty",),
    "null_score_diff_threshold": ("answers.empty_margin",),
    "threshold": ("heads.threshold",),
    "top_k": ("decode.top_k",),
    "top_p": ("decode.top_p",),
    "tpu_name": ("tpu",),
    "num_tpu_cores": ("num_shards",),
    "tpu_zone": ("zone",),
    "gcp_project": ("project",),
}
# These have no equivalent with the same meaning.
_ADVICE = {
    "do_train do_eval do_predict": "Use the commands train, evaluate and predict.",
    "per_device_train_batch_size gradient_accumulation_steps": (
        "--batch_size counts all the examples of an update, and --micro_batch_size those that a "
        "device computes at once."
    ),
    "warmup_proportion warmup_ratio": "Give it in steps: --set optimizer.warmup_steps=N.",
    "max_length": "--max_input_len limits what is read, and --max_decode_len what is generated.",
    "max_query_length": "Leave it out: a question may fill half of --max_input_len.",
    "doc_stride": (
        "--set windows.overlap=N gives the tokens that windows share, as transformers' doc_stride "
        "does. BERT's is the step from one window to the next."
    ),
    "bf16 fp16": "Use --precision bfloat16. There is no float16.",
    "resume_from_checkpoint": "To resume a run, give the same --model_dir again.",
    "overwrite_output_dir": "A run is never overwritten. Give a new --model_dir.",
    "load_best_model_at_end": "Leave it out: --checkpoint MODEL_DIR uses the best checkpoint.",
    "predict_with_generate": "Leave it out: the evaluation of a seq2seq model always decodes.",
    "eval_strategy evaluation_strategy": "Give --eval_data, and --set eval.every_steps=N.",
}


def command_hint(typed: str) -> str:
    match = _closest(typed, COMMANDS)
    return f" Did you mean {match}?" if match else ""


def flag_hint(typed: str, command: Command) -> str:
    """Returns a sentence about a flag that the command does not take. `typed` has no dashes."""
    foreign = _advice_on_foreign_flags(command)
    name = typed.replace("-", "_")
    if name in foreign:
        return foreign[name]
    if "." in name and "set" in command.flags:
        return f"For a setting, write --set {name}=VALUE."
    others = [other for other, its in COMMANDS.items() if name in its.flags]
    if others and name not in command.flags:
        return f"It is a flag of {', '.join(others[:3])}, but not of this command."
    match = _closest(name, [*command.flags, *foreign])
    if match is None:
        return "Add --help to list this command's flags."
    if match in foreign:
        return f"Did you mean another project's --{match}? {foreign[match]}"
    return f"Did you mean --{match}?"


def _advice_on_foreign_flags(command: Command) -> dict[str, str]:
    advice = {name: text for names, text in _ADVICE.items() for name in names.split()}
    flag_of = {flag.key: name for name, flag in command.flags.items()}
    flag_of.pop("optimizer.warmup_steps", None)  # Its flag also selects PEGASUS's schedule.
    for names, equivalents in _EQUIVALENTS.items():
        for ours in reversed(equivalents):
            if (flag := flag_of.get(ours, ours)) in command.flags:
                advice |= dict.fromkeys(names.split(), f"Use --{flag}.")
            elif "." in ours and "set" in command.flags:
                advice |= dict.fromkeys(names.split(), f"Use --set {ours}=VALUE.")
    return {name: text for name, text in advice.items() if name not in command.flags}


def _closest(word: str, choices: Iterable[str]) -> str | None:
    cutoff = _CLOSE_ENOUGH if len(word) > 3 else _CLOSE_ENOUGH_IF_SHORT
    matches = difflib.get_close_matches(word, list(choices), n=1, cutoff=cutoff)
    return matches[0] if matches else None
