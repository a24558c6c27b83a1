"""What a family of checkpoints implements, to be imported and exported.

A family is a module in families/, named in `detect.FAMILIES`. The module's tuple `FORMATS` holds
one `Format` instance for each way in which the family is stored.
"""

import abc
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from seqsmith.data.settings import Settings
from seqsmith.data.vocabulary import Vocabulary
from seqsmith.model_fns.warm_start import Shapes
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.conversion import Naming, Store
from seqsmith.pipeline.checkpoints.transforms import Tensors
from seqsmith.pipeline.config.sections import Config


@dataclass(frozen=True)
class Import:
    """How to read one checkpoint.

    Attributes:
        settings: Values by `section.key`. Any that is left out takes its default, which is
            t5-small's. So give each `model` key that differs; `vocab.file`, and `vocab.layout`
            unless it has T5's sentinels; and `data` lengths that learned positions can hold.
        naming: How the weights are stored. None reads a TensorFlow checkpoint as it is.
        ignored: The names of the tensors that are no weights, or are copies of other tensors.
        owns_vocabulary: Whether `vocab.file` is surely the model's own, not just found nearby.
            If so, a --vocab with other tokens is refused; if not, only its size is checked.
    """

    settings: Settings
    naming: Naming | None
    ignored: Collection[str] = ()
    owns_vocabulary: bool = False


@dataclass(frozen=True)
class Export:
    """A folder for transformers.

    Attributes:
        tensors: The weights, under transformers' names.
        json_files: The content of each JSON file, by name.
        vocabulary_name: The name under which the vocabulary's file is copied, if it is.
        files: The content of any other files, by name. A dict is written as JSON.
    """

    tensors: Tensors
    json_files: dict[str, dict[str, Any]]
    vocabulary_name: str | None = None
    files: dict[str, bytes | dict[str, Any]] = field(default_factory=dict)


class Format(abc.ABC):
    """A Hugging Face format sets `model_types`, and a TensorFlow format overrides `recognises`.

    Attributes:
        name: What messages call the format.
        model_types: The values of `model_type` in config.json that select the format.
        config_files: Patterns for the config beside a TensorFlow checkpoint, best first.
        extra_files: Patterns for the files that it reads, other than the weights and those in
            `FOLDER_FILES` or `CONFIG_FILES`. They are downloaded, and staged for a TPU.
        harmless_keys: Patterns for the keys of its config that cannot change the outputs. `read`
            must read or refuse every key that can. Any key that is left gets a warning.
        exports: Completes the sentence "--format huggingface is for ...". Set it, and override
            `requirements` and `export`, if the format can be written.
        heads: The heads that an exported model may have. A model with any other is refused.
    """

    name: str
    model_types: tuple[str, ...] = ()
    config_files: tuple[str, ...] = ()
    extra_files: tuple[str, ...] = ()
    harmless_keys: tuple[str, ...] = ()
    exports: str | None = None
    heads: tuple[str, ...] = ("masked_lm",)

    def recognises(self, shapes: Shapes) -> bool:
        """Returns whether a TensorFlow checkpoint with these tensors is in this format."""
        return False

    @abc.abstractmethod
    def read(self, store: Store, config: Companions) -> Import:
        """Describes the tensors in `store`, given the checkpoint's own `config` file.

        Raises `InputError` if we would compute the model wrongly.
        """

    def requirements(self, config: Config, vocabulary: Vocabulary) -> Settings | None:
        """Returns the value that each setting must have for the model to be exported.

        List every `model` key that changes the outputs and that `export` does not write, even if
        its required value is the default. Return None for another kind of model altogether.
        """
        return None

    def export(self, config: Config, vocabulary: Vocabulary, weights: Tensors) -> Export:
        """Returns the folder of a model that meets the requirements. `weights` has our names."""
        raise NotImplementedError
