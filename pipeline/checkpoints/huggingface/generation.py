"""transformers' generation settings, read as our `decode` settings and written back.

Each key is honoured, known to be harmless, or listed in `decode.unsupported`. That list stops only
the commands that generate, so such a model can still be scored, converted and fine-tuned.
"""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.data.vocabulary import EOS, PAD
from seqsmith.model_fns.decoding.config import MAX_LENGTH, DecodeConfig
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.config.parsing import parse_settings, section_of
from seqsmith.pipeline.config.sections import Config

log = logging.getLogger(__name__)

FILE = "generation_config.json"
BEAM_DEFAULTS: Settings = {
    "decode.beam_alpha": 1.0,
    "decode.beam_start": 0,
    "decode.early_stopping": "false",
}
"""The settings with which beam search scores and stops as transformers' does by default."""

# The keys that mean exactly what one of our settings does.
_SAME = {
    "num_beams": "beam_size",
    "length_penalty": "beam_alpha",
    "no_repeat_ngram_size": "no_repeat_ngram_size",
    "repetition_penalty": "repetition_penalty",
    "num_return_sequences": "num_candidates",
}
_FORCED = {"forced_bos_token_id": "forced_first_id", "forced_eos_token_id": "forced_last_id"}
# A later key overrides an earlier one. The number is 1 if it counts the decoder's start token.
_LENGTHS = {
    "max_length": ("max_decode_len", 1),
    "max_new_tokens": ("max_decode_len", 0),
    "min_length": ("min_decode_len", 1),
    "min_new_tokens": ("min_decode_len", 0),
}
_SAMPLING_DEFAULTS = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}
_OTHER_SAMPLING = ("min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff")
_LACKING = (
    *("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias"),
    *("force_words_ids", "constraints", "forced_decoder_ids", "stop_strings", "max_time"),
    *("encoder_no_repeat_ngram_size", "encoder_repetition_penalty", "renormalize_logits"),
    *("exponential_decay_length_penalty", "num_beam_groups", "diversity_penalty", "penalty_alpha"),
    *("guidance_scale", "dola_layers", "token_healing", "watermarking_config"),
)
# These choose how fast the text is computed, or what is returned beside it.
_HARMLESS = (
    *("transformers_version", "_from_model_config", "_commit_hash", "pad_token_id"),
    *("use_cache", "cache_implementation", "cache_config", "max_cache_len", "return_legacy_cache"),
    *("compile_config", "disable_compile", "continuous_batching_config", "prefill_chunk_size"),
    *("output_attentions", "output_hidden_states", "output_scores", "output_logits"),
    *("return_dict_in_generate", "remove_invalid_values", "low_memory", "is_assistant", "use_mtp"),
    *("num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_confidence_threshold"),
    *("assistant_early_exit", "assistant_lookbehind", "target_lookbehind", "speculation_type"),
    *("assistant_ensemble_weight", "prompt_lookup_num_tokens", "max_matching_ngram_size"),
)
_OFF_AT_ONE = (
    *("num_beams", "num_beam_groups", "num_return_sequences", "length_penalty", "typical_p"),
    *("repetition_penalty", "encoder_repetition_penalty", "guidance_scale"),
)
_OLD_FORCED_BOS = "force_bos_token_to_be_generated"
_SPECIAL_IDS = ("bos_token_id", "eos_token_id", "decoder_start_token_id")
_MAY_BE_ZERO = (*_FORCED, *_SPECIAL_IDS, *_SAMPLING_DEFAULTS, "length_penalty", "min_new_tokens")

CONFIG_KEYS = frozenset(("do_sample", "early_stopping", _OLD_FORCED_BOS)).union(
    _SAME, _FORCED, _LENGTHS, _SAMPLING_DEFAULTS, _OTHER_SAMPLING, _LACKING, _HARMLESS
) - {"pad_token_id"}
"""The keys of config.json that matter to generation alone, so that a family need not read them."""


def read(
    config: Companions, *, file_ids: Sequence[int] | None = None, start_id: int = PAD
) -> Settings:
    """Returns the `decode` settings in a folder's generation_config.json, or else in its config.

    Args:
        file_ids: The checkpoint's id for each of ours, or None if they are the same.
        start_id: Our id of the token that the decoder starts from.
    """
    path = os.path.join(config.folder, FILE)
    if not storage.exists(path):
        keys = CONFIG_KEYS.union(_SPECIAL_IDS)
        values = {key: value for key, value in config.values.items() if key in keys}
    else:
        try:
            values = files.read_json_object(path)
        except InputError:
            return {"decode.unsupported": (f'{FILE}="not a JSON object"',)}
    reader = _Reader(values, file_ids)
    reader.read_special_ids(start_id)
    reader.read_search()
    if reader.settings:
        # A folder that says how to search expects transformers' beams, whatever their number.
        reader.settings = BEAM_DEFAULTS | reader.settings
    reader.read_lengths(config.values.get("max_position_embeddings"))
    reader.read_sampling()
    return reader.finish()


def _is_off(key: str, value: Any) -> bool:
    if key in _OFF_AT_ONE and value == 1:
        return True
    return value is None or (not value and key not in _MAY_BE_ZERO)


class _Reader:
    """Moves keys from `_unread` to `settings`. Those that are left over are the unsupported."""

    def __init__(self, values: Mapping[str, Any], file_ids: Sequence[int] | None) -> None:
        self._unread = {
            key: value
            for key, value in values.items()
            if key not in _HARMLESS and not _is_off(key, value)
        }
        self._file_ids = [] if file_ids is None else list(file_ids)
        self.settings: Settings = {}

    def _take(self, key: str, name: str, value: Any) -> None:
        """Sets `decode.name` for `key`, unless the value is one that the setting cannot have."""
        try:
            setting = parse_settings({f"decode.{name}": value})
            # Sampling allows every other setting but a beam size, so each is checked on its own.
            mode = {} if name == "beam_size" else {"decode.temperature": 1.0}
            section_of(DecodeConfig, mode | setting)
        except InputError:
            return
        if value is not None:
            self.settings |= setting
            self._unread.pop(key, None)

    def _our_id(self, value: Any) -> int | None:
        """Returns our id for one of the checkpoint's, which may be given as a list of one."""
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if not isinstance(value, int):
            return None
        return self._file_ids.index(value) if value in self._file_ids else value

    def read_special_ids(self, start_id: int) -> None:
        unread = self._unread
        if unread.pop(_OLD_FORCED_BOS, False):
            unread["forced_bos_token_id"] = unread.get("bos_token_id", 0)
        for key, name in _FORCED.items():
            self._take(key, name, self._our_id(unread.get(key)))
        unread.pop("bos_token_id", None)
        for key, expected in (("decoder_start_token_id", start_id), ("eos_token_id", EOS)):
            if self._our_id(unread.get(key)) == expected:
                del unread[key]

    def read_search(self) -> None:
        for key, name in _SAME.items():
            self._take(key, name, self._unread.get(key))
        if "early_stopping" in self._unread:
            rule = str(self._unread["early_stopping"]).lower()
            self._take("early_stopping", "early_stopping", rule)

    def read_lengths(self, positions: Any) -> None:
        # No output can be longer than the table of positions, in transformers either.
        most = min(positions, MAX_LENGTH) if isinstance(positions, int) else MAX_LENGTH
        for key, (name, start_tokens) in _LENGTHS.items():
            if isinstance(length := self._unread.get(key), int | float):
                self._take(key, name, min(length - start_tokens, most))

    def read_sampling(self) -> None:
        unread, beams = self._unread, self.settings.get("decode.beam_size", 1)
        if "do_sample" not in unread:
            for key in (*_SAMPLING_DEFAULTS, *_OTHER_SAMPLING):
                unread.pop(key, None)
        elif beams == 1:  # Sampling among beams stays unsupported.
            del unread["do_sample"]
            for key, default in _SAMPLING_DEFAULTS.items():
                self._take(key, key, unread.get(key, default))
            if self.settings.get("decode.top_p") == 0:
                self.settings["decode.top_k"] = 1  # Our 0 is off, and transformers' keeps a token.
        if not self.settings.get("decode.temperature"):
            self.settings.pop("decode.top_k", None)
            self.settings.pop("decode.top_p", None)
            if self.settings.get("decode.num_candidates", 1) > beams:
                unread["num_return_sequences"] = self.settings.pop("decode.num_candidates")

    def finish(self) -> Settings:
        unsupported = tuple(f"{key}={json.dumps(value)}" for key, value in self._unread.items())
        return self.settings | ({"decode.unsupported": unsupported} if unsupported else {})


def write(
    config: Config, *, file_ids: Sequence[int] | None = None, start_id: int = PAD
) -> dict[str, Any]:
    """Returns the content of generation_config.json. The other arguments are those of `read`."""
    decode = config.decode

    def file_id(ours: int) -> int:
        return int(file_ids[ours]) if file_ids is not None and ours < len(file_ids) else ours

    ids = {"pad_token_id": PAD, "eos_token_id": EOS, "decoder_start_token_id": start_id}
    ids |= {key: getattr(decode, name) for key, name in _FORCED.items()}
    values: dict[str, Any] = {key: file_id(x) for key, x in ids.items() if x is not None}
    values["max_new_tokens"] = decode.max_decode_len or config.data.max_target_len
    if decode.min_decode_len:
        values["min_new_tokens"] = decode.min_decode_len
    for key, name in _SAME.items():
        if not _is_off(key, getattr(decode, name)) and key != "length_penalty":
            values[key] = getattr(decode, name)
    if decode.beam_size > 1:
        values |= _beam_values(decode)
    if decode.temperature:
        values |= {"do_sample": True, "temperature": decode.temperature}
        values |= {"top_k": decode.top_k, "top_p": decode.top_p or 1.0}
    return values | _unsupported_values(decode)


def _beam_values(decode: DecodeConfig) -> dict[str, Any]:
    if decode.beam_start or decode.beam_min or decode.beam_max > 0 or not decode.early_stopping:
        log.warning(
            "transformers' beam search scores and stops in its own way, so its texts may differ. "
            "Ours is the same with decode.beam_start=0 and decode.early_stopping set, and without "
            "decode.beam_min and beam_max."
        )
    # Of transformers' rules, `never` is the closest to our own.
    rule = {"true": True, "false": False}.get(str(decode.early_stopping), "never")
    return {"length_penalty": decode.beam_alpha, "early_stopping": rule}


def _unsupported_values(decode: DecodeConfig) -> dict[str, Any]:
    """Returns the keys that were read but not followed, which transformers can follow again."""
    entries = (entry.partition("=") for entry in decode.unsupported)
    try:
        return {key: json.loads(value) for key, _, value in entries if key != FILE}
    except ValueError:
        raise InputError("Each entry of decode.unsupported must be KEY=JSON.") from None
