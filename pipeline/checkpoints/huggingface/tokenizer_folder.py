"""Reads a folder's tokenizer files in transformers' order of precedence, and audits their keys."""

import dataclasses
import fnmatch
import os
from collections.abc import Iterable, Mapping
from typing import Any

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError, warn_once
from seqsmith.data.vocabularies.added import AddedToken, assign_ids
from seqsmith.data.vocabularies.library import Pipeline

GENERIC = "PreTrainedTokenizerFast"
"""The class that runs tokenizer.json as it is. Each of the others builds its own pipeline."""
_ALIASES = {
    "Bert": ("DistilBert", "Electra", "MobileBert", "SqueezeBert", "ConvBert", "LayoutLM"),
    "Roberta": ("Bart", "Longformer", "LED"),
    "XLMRoberta": (),
    "T5": ("MT5",),
    "Pegasus": (),
}
_CLASSES = {f"{x}Tokenizer": kind for kind, others in _ALIASES.items() for x in (kind, *others)}
_CLASSES |= dict.fromkeys(("PreTrainedTokenizer", "TokenizersBackend"), GENERIC)
DEFAULT_KINDS = {
    **dict.fromkeys(("bert", "distilbert"), "Bert"),
    **dict.fromkeys(("roberta", "bart"), "Roberta"),
    **dict.fromkeys(("t5", "mt5"), "T5"),
    "xlm-roberta": "XLMRoberta",
    "pegasus": "Pegasus",
}
_ROBERTA_TOKENS = {"bos": "<s>", "cls": "<s>", "eos": "</s>", "sep": "</s>", "mask": "<mask>"}
_DEFAULT_TOKENS = {
    "Bert": {role: f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")},
    "Roberta": {"pad": "<pad>", "unk": "<unk>", **_ROBERTA_TOKENS},
    "XLMRoberta": {"pad": "<pad>", "unk": "<unk>", **_ROBERTA_TOKENS},
    "T5": {"pad": "<pad>", "unk": "<unk>", "eos": "</s>"},
    "Pegasus": {"pad": "<pad>", "unk": "<unk>", "eos": "</s>"},
    GENERIC: {},
}
_TOKEN_LISTS = (
    "additional_special_tokens",
    "extra_special_tokens",
    "model_specific_special_tokens",
)
_KNOWN_OPTIONS = (
    # These are honoured by the classes that read them.
    *("tokenizer_class", "added_tokens_decoder", "*_token", "mask_token_sent", *_TOKEN_LISTS),
    *("do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space"),
    *("split_special_tokens", "truncation_side", "clean_up_tokenization_spaces*"),
    *("model_input_names", "extra_ids", "offset", "trim_offsets"),
    # These describe lengths and batches, which the data settings decide.
    *("model_max_length", "max_len", "max_length", "stride", "truncation", "truncation_strategy"),
    *("padding", "padding_side", "pad_to_multiple_of", "pad_token_type_id", "return_*"),
    # These tell where the files came from, or belong to uses other than encoding a text.
    *("name_or_path", "*_file", "backend", "is_local", "local_files_only", "processor_class"),
    *("use_fast", "from_slow", "from_pt", "verbose", "chat_*", "response_*", "_*", "*_token_id"),
    # Only the Python tokenizers of transformers 4 read these. Version 5 ignores them.
    *("do_basic_tokenize", "never_split", "legacy", "sp_model_kwargs", "errors", "keep_accents"),
)
_REFUSED_OPTIONS = ("auto_map", "init_inputs", "gguf_file", "fix_mistral_regex")
_KNOWN_PARTS = (
    *("version", "model", "added_tokens", "normalizer", "piece_normalizer", "pre_tokenizer"),
    *("post_processor", "decoder", "truncation", "padding"),
)


class TokenizerFolder:
    """The tokenizer files of a transformers folder. `model_json` is its config.json.

    Attributes:
        options: tokenizer_config.json, with special_tokens_map.json where transformers reads it.
        pipeline: tokenizer.json, or {} if there is none.
        kind: The tokenizer's class, without its aliases: a key of `_DEFAULT_TOKENS`.
        warnings: What the user has been warned of.
    """

    def __init__(self, folder: str, model_json: Mapping[str, Any]) -> None:
        self.folder = folder
        self.warnings: list[str] = []
        self.options = self.read_json("tokenizer_config.json")
        self._audit("tokenizer_config.json", self.options, _KNOWN_OPTIONS)
        if "added_tokens_decoder" not in self.options:
            special_tokens = self.read_json("special_tokens_map.json")
            self._audit("special_tokens_map.json", special_tokens, _KNOWN_OPTIONS)
            self.options |= special_tokens
        self.pipeline: Pipeline = self.read_json("tokenizer.json")
        self._audit("tokenizer.json", self.pipeline, _KNOWN_PARTS)
        self.class_name = self.options.get("tokenizer_class") or model_json.get("tokenizer_class")
        self.kind = self._choose_kind(DEFAULT_KINDS.get(str(model_json.get("model_type")), GENERIC))

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        warn_once(message)

    def find(self, name: str) -> str | None:
        path = os.path.join(self.folder, name)
        return path if storage.exists(path) else None

    def read_json(self, name: str) -> dict[str, Any]:
        path = self.find(name)
        return files.read_json_object(path) if path else {}

    def refusal(self, key: str, reason: str) -> InputError:
        path = os.path.join(self.folder, "tokenizer_config.json")
        return InputError(f"{path}: {key} is {self.options.get(key)!r:.80}, but {reason}.")

    def _audit(self, name: str, values: Mapping[str, Any], known: Iterable[str]) -> None:
        for key in filter(values.get, _REFUSED_OPTIONS):
            raise InputError(
                f"{os.path.join(self.folder, name)}: {key} changes how text is tokenised, in a "
                "way that Seqsmith cannot follow."
            )
        patterns = (*known, *_REFUSED_OPTIONS)
        if unknown := [k for k in values if not any(fnmatch.fnmatchcase(k, x) for x in patterns)]:
            # transformers keeps any argument that it was ever given, so stray keys are common.
            self.warn(
                f"{os.path.join(self.folder, name)} has keys that transformers' tokenizer does "
                f"not read, and nor does Seqsmith: {', '.join(unknown)}."
            )

    def _choose_kind(self, default: str) -> str:
        if not self.class_name:
            return default
        kind = _CLASSES.get(str(self.class_name).removesuffix("Fast"))
        if kind is None:
            raise InputError(
                f"{self.folder}: tokenizer_class is {self.class_name!r}, but Seqsmith can follow "
                f"only {', '.join(f'{x}Tokenizer' for x in _ALIASES)} and {GENERIC}."
            )
        return default if kind == GENERIC and not self.pipeline else kind

    def flag(self, key: str, default: bool | None) -> Any:
        value = self.options.get(key, default)
        if value not in (True, False, None):
            raise self.refusal(key, "must be true or false")
        return value if value is None else bool(value)

    def passes_token_types(self) -> bool:
        """Returns whether the tokenizer gives the model `token_type_ids`."""
        if names := self.options.get("model_input_names"):
            return "token_type_ids" in names
        return self.kind == "Bert" and not str(self.class_name).startswith("DistilBert")

    def token(self, role: str) -> str:
        """Returns the token that has a role such as `pad`, or "" if none has."""
        value = self.options.get(f"{role}_token") or _DEFAULT_TOKENS[self.kind].get(role, "")
        return value["content"] if isinstance(value, dict) else value

    def added_tokens(self) -> list[AddedToken]:
        """Returns those that have ids, in their order, and then the other special tokens."""
        named = {token.content: token for token in self._special_tokens()}
        decoder = self.options.get("added_tokens_decoder")
        listed = self.read_json("added_tokens.json") if decoder is None else {}
        stored = [
            *({"content": x, "id": n, "special": x in named} for x, n in listed.items()),
            *(self.pipeline.get("added_tokens") or []),
            *(fields | {"id": int(number)} for number, fields in (decoder or {}).items()),
        ]
        by_id = {fields["id"]: AddedToken.from_json(fields) for fields in stored}
        tokens = {by_id[number].content: by_id[number] for number in sorted(by_id)}
        roles = {self.token(role) for role in ("pad", "unk", "bos", "eos", "cls", "sep", "mask")}
        for content in roles & tokens.keys():
            tokens[content] = dataclasses.replace(tokens[content], special=True)
        return [*tokens.values(), *(x for x in named.values() if x.content not in tokens)]

    def _special_tokens(self) -> list[AddedToken]:
        roles = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
        defaults = {f"{role}_token": _DEFAULT_TOKENS[self.kind].get(role) for role in roles}
        named = defaults | self.options | {"use_auth_token": None}  # That one is a password.
        values = [value for key, value in named.items() if key.endswith("_token")]
        for key in _TOKEN_LISTS:
            listed = self.options.get(key) or []
            values += listed.values() if isinstance(listed, dict) else listed
        objects = [{"content": x} if isinstance(x, str) else x for x in values if x]
        return [AddedToken.from_json(x | {"special": True}) for x in objects if isinstance(x, dict)]

    def number_tokens(
        self, tokens: list[AddedToken], known: Mapping[str, int], next_id: int, rows: int
    ) -> list[AddedToken]:
        """Gives tokens the ids that follow the `known` ones, and drops those that have no row."""
        unnumbered = [dataclasses.replace(token, id=None) for token in tokens]
        numbered = assign_ids(unnumbered, known, next_id)
        kept, dropped = [], []
        for stated in tokens:
            token = numbered[stated.content]
            if max(token.id or 0, 0 if token.content in known else stated.id or 0) >= rows:
                dropped += [] if token.content in known else [token.content]
            elif token.content not in known and stated.id not in (None, token.id):
                raise InputError(
                    f"{self.folder}: the added token {token.content!r} has the id {stated.id}, "
                    f"but the next free one is {token.id}. Save the tokenizer again."
                )
            else:
                kept.append(token)
        if dropped:
            self.warn(
                f"The model in {self.folder} has no embeddings for {len(dropped)} added tokens, "
                f"such as {dropped[0]!r}, so they are read as plain text."
            )
        return kept
