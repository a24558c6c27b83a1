"""Starts from only some of a checkpoint's layers (Shleifer and Rush, 2020, arXiv:2010.13002)."""

from collections.abc import Mapping
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.config.sections import WarmStartConfig

# The kept layers must change a lot to replace the others, so the rate starts high and decays.
_RECOVERY = {"optimizer.learning_rate": 1e-2, "optimizer.schedule": "linear"}


def _layers(config: WarmStartConfig, source: Source | None) -> dict[str, tuple[int, list[int]]]:
    """Returns, for each stack that shrinks, its original depth and the indices of kept layers."""
    stacks = {}
    for stack, count in (("encoder", config.encoder_layers), ("decoder", config.decoder_layers)):
        if count is None:
            continue
        depth = source.settings.get(f"model.num_{stack}_layers") if source else None
        if depth is None:
            raise InputError(
                f"--student_{stack}_layers copies layers from the teacher or --init_checkpoint, "
                f"and this model starts from neither. Use --set model.num_{stack}_layers={count}."
            )
        if count > depth:
            raise InputError(f"--student_{stack}_layers is {count}, but the source has {depth}.")
        stacks[stack] = depth, [round(i * (depth - 1) / max(count - 1, 1)) for i in range(count)]
    return stacks


def shrunk_depths(config: WarmStartConfig, source: Source | None) -> Settings:
    return {f"model.num_{s}_layers": len(kept) for s, (_, kept) in _layers(config, source).items()}


def layer_rules(config: WarmStartConfig, source: Source) -> list[str]:
    """Returns rename rules that set the dropped layers aside, then renumber the kept ones."""
    rules = []
    for stack, (depth, kept) in _layers(config, source).items():
        rules += [f"^{stack}/layer_{i}/=>{stack}/spare_{i}/" for i in range(depth) if i not in kept]
        rules += [f"^{stack}/layer_{old}/=>{stack}/layer_{new}/" for new, old in enumerate(kept)]
    return rules


def recovery_rate(settings: Mapping[str, Any]) -> Settings:
    """Returns Adafactor's rate and schedule for a shrunk model, unless either has been chosen."""
    shrinks = settings.get("warm_start.encoder_layers") or settings.get("warm_start.decoder_layers")
    is_adafactor = str(settings.get("optimizer.name", "adafactor")).lower() == "adafactor"
    is_unset = all(settings.get(key) is None for key in _RECOVERY)
    return _RECOVERY if shrinks and is_adafactor and is_unset else {}
