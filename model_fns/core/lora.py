"""Low-rank adaptation (Hu et al., 2021, arXiv:2106.09685): its settings, and what it trains.

A kernel W, [inputs, outputs], stays frozen. Its adapter is A, [inputs, rank], and B,
[rank, outputs], and the layer computes x W + scale x A B. A task knows nothing of adapters: the
training step adds them to its weights, and all other uses of the model get W + scale A B.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from seqsmith.data.errors import InputError
from seqsmith.data.settings import Section, setting
from seqsmith.model_fns.core.weights import Weight, matching_names

_ADAPTABLE = re.compile(
    r"(en|de)coder/layer_\d+/((\w+_attention|ffn)/\w+/|lstm/(recurrent_)?)kernel"
)
_SUFFIXES = ("/lora_a", "/lora_b")


@dataclass(frozen=True, kw_only=True)
class LoraConfig(Section):
    """Freezing a pretrained network, and training low-rank adapters beside its matrices."""

    section = "lora"

    rank: int | None = setting(None, "The adapters' rank. Giving it turns LoRA on.", least=1)
    alpha: float | None = setting(
        None, "An adapter's output is scaled by alpha / rank. Default: the rank.", least=1e-9
    )
    dropout: float = setting(0.0, "Dropout on the input of each adapter.", least=0, below=1)
    targets: tuple[str, ...] = setting(
        (), "Regular expressions for the matrices to adapt. Default: queries and values."
    )
    train: tuple[str, ...] = setting(
        (), "Regular expressions for weights to train in full, besides the heads."
    )
    base: str | None = setting(None, "The base model of a PEFT adapter. Default: the one it names.")

    @property
    def scale(self) -> float:
        return self.alpha / self.rank if self.alpha and self.rank else 1.0


@dataclass(frozen=True, kw_only=True)
class Adaptation:
    """Says what a LoRA run freezes, and what it trains besides the task's other weights.

    Attributes:
        frozen: The task's weights that are read from `base` at each start, and are not saved.
        adapters: The factors A and B of each adapted kernel, by name.
        base: The prefix of the checkpoint that holds the frozen weights.
    """

    frozen: frozenset[str]
    adapters: Mapping[str, Weight]
    scale: float
    dropout: float
    base: str

    def trained(self, weights: Mapping[str, Weight]) -> dict[str, Weight]:
        """Returns the adapters, and those of a task's weights that are not frozen."""
        unfrozen = {name: weight for name, weight in weights.items() if name not in self.frozen}
        return {**unfrozen, **self.adapters}


def factor_names(kernel: str) -> tuple[str, str]:
    """Returns the names of a kernel's A and B."""
    return kernel + _SUFFIXES[0], kernel + _SUFFIXES[1]


def is_factor(name: str) -> bool:
    return name.endswith(_SUFFIXES)


def is_stored_in_compute_dtype(name: str) -> bool:
    """Returns whether a weight is never read in float32, so that a frozen one need not be cast."""
    return bool(_ADAPTABLE.fullmatch(name)) and not name.endswith("/recurrent_kernel")


def adapter_weights(
    config: LoraConfig, weights: Mapping[str, Weight], excluded: Collection[str]
) -> dict[str, Weight]:
    """Returns the factors for the kernels that the settings choose, apart from the `excluded`."""
    assert config.rank is not None
    kernels = [name for name in weights if _ADAPTABLE.fullmatch(name)]
    if not kernels:
        raise InputError(
            "LoRA adapts the layers of Seqsmith's networks, and this task has none. Build it on "
            "load_network, or leave out --lora_rank."
        )
    patterns = config.targets or ("/[qv]_proj/|/lstm/",)
    chosen = matching_names(patterns, kernels, "lora.targets").difference(excluded)
    if not chosen:
        raise InputError(
            "No matrix is left to adapt: each one in lora.targets is new, or is matched by "
            "lora.train or optimizer.freeze. Narrow those, or leave out --lora_rank."
        )
    adapters = {}
    for kernel in sorted(chosen):
        inputs, outputs = weights[kernel].shape
        a, b = factor_names(kernel)
        # These are PEFT's initial values. With B at zero, training starts from the base model.
        adapters[a] = Weight((inputs, config.rank), stddev=(3 * inputs) ** -0.5, uniform=True)
        adapters[b] = Weight((config.rank, outputs))
    return adapters
