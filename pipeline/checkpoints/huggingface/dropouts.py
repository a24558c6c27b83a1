"""The dropout rates that a config gives for single parts of a network."""

from collections.abc import Mapping

from seqsmith.data.settings import Settings
from seqsmith.model_fns.networks.config import SEPARATE_DROPOUTS, ModelConfig


def without_repeated_rates(settings: Settings) -> Settings:
    """Leaves out each part's rate that equals the general rate, so that --dropout changes both."""
    general = settings.get("model.dropout", ModelConfig.dropout)
    return {k: x for k, x in settings.items() if k not in SEPARATE_DROPOUTS or x != general}


def rate_values(model: ModelConfig, keys: Mapping[str, str]) -> dict[str, float]:
    """Returns the rate of each part under a config's key. `keys` maps those to our settings."""
    rates = {
        "model.attention_dropout": model.attention_dropout_rate,
        "model.activation_dropout": model.activation_dropout_rate,
        "model.classifier_dropout": model.classifier_dropout_rate,
    }
    return {key: rates[ours] for key, ours in keys.items() if ours in rates}
