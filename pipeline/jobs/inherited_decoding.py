"""Decides which of a checkpoint's decoding settings a job keeps, and tells the user."""

import logging

from seqsmith.data.settings import Settings
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.config.parsing import DEFAULTS, select_sections
from seqsmith.pipeline.jobs.precedence import Layer, LayeredSettings

log = logging.getLogger(__name__)

_INHERITED = (Layer.CHECKPOINT, Layer.TEACHER)
_BEAMS, _CANDIDATES = "decode.beam_size", "decode.num_candidates"
_TEMPERATURE, _UNSUPPORTED = "decode.temperature", "decode.unsupported"
_LENGTHS = ("decode.min_decode_len", "decode.max_decode_len")
_OF_BEAM_SEARCH = ("decode.beam_alpha", "decode.beam_start", "decode.early_stopping")


def fit_decoding(
    settings: LayeredSettings, source: Source | None, *, training: bool
) -> LayeredSettings:
    """Returns the settings without the inherited ones that the user's contradict.

    A new run also drops what Seqsmith cannot follow, and the lengths of a transformers folder,
    which describe the outputs of the data that it was trained on before.
    """
    if _from_layers(settings, *_INHERITED).get(_TEMPERATURE) and settings.get(_BEAMS, 1) > 1:
        settings = _without_inherited(settings, _TEMPERATURE)
    if settings.get(_TEMPERATURE):
        settings = _without_inherited(settings, _BEAMS)
    else:
        settings = _without_inherited(settings, "decode.top_k", "decode.top_p")
        beams = settings.get(_BEAMS, 1)
        if (_from_layers(settings, *_INHERITED).get(_CANDIDATES) or 1) > beams:
            settings = settings.add(Layer.COMPUTED, {_CANDIDATES: beams if beams > 1 else None})
    return _for_new_run(settings, source) if training else settings


def _for_new_run(settings: LayeredSettings, source: Source | None) -> LayeredSettings:
    if unsupported := _from_layers(settings, *_INHERITED).get(_UNSUPPORTED):
        log.warning(
            "This run will generate without the checkpoint's %s, which Seqsmith cannot follow.",
            ", ".join(entry.partition("=")[0] for entry in unsupported),
        )
        settings = _without_inherited(settings, _UNSUPPORTED)
    if source and source.format == "huggingface":
        taken = _from_layers(settings, Layer.CHECKPOINT)
        if lengths := {key: taken[key] for key in _LENGTHS if taken.get(key)}:
            log.info("The checkpoint's %s suited its own data: not inherited.", _listed(lengths))
            settings = _without_inherited(settings, *lengths)
    announce_decoding(settings, source)
    return settings


def announce_decoding(settings: LayeredSettings, source: Source | None) -> None:
    """Logs the decoding settings that came from another project's checkpoint, and that matter."""
    if source is None or source.format == "seqsmith":
        return
    idle = (_UNSUPPORTED, *(_OF_BEAM_SEARCH if settings.get(_BEAMS, 1) == 1 else ()))
    inherited = _from_layers(settings, *_INHERITED).items()
    if taken := {key: x for key, x in inherited if x != DEFAULTS[key] and key not in idle}:
        log.info("Decoding defaults from the checkpoint: %s.", _listed(taken))


def _from_layers(settings: LayeredSettings, *layers: Layer) -> Settings:
    """Returns the decoding settings whose winning values come from these layers."""
    values = select_sections(settings, ["decode"])
    origins = settings.origins(values)
    return {key: value for key, value in values.items() if Layer(origins[key]) in layers}


def _without_inherited(settings: LayeredSettings, *keys: str) -> LayeredSettings:
    dropped = _from_layers(settings, *_INHERITED).keys() & keys
    return settings.select(lambda key: key not in dropped)


def _listed(settings: Settings) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(settings.items()))
