"""Generates text in the graph, by the search that the settings choose. B batch, T time."""

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.vocabulary import PAD
from seqsmith.model_fns.core.context import Context, on_tpu
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.decoding.beams import beam_search
from seqsmith.model_fns.decoding.config import DecodeConfig
from seqsmith.model_fns.decoding.loop import Decoded, Decoder, run_shrinking, run_static
from seqsmith.model_fns.decoding.rules import Frame
from seqsmith.model_fns.decoding.sampling import greedy_or_sampling

__all__ = ["DecodeConfig", "generate", "generate_candidates"]


def generate_candidates(
    context: Context, decoder: Decoder, config: DecodeConfig, frame: Frame, length: int
) -> Decoded:
    """Returns each row's N candidates, best first: ids, [B, N, length], and scores, [B, N].

    The decoder must compute `config.width` hypotheses for each row.
    """
    config.require_supported()
    if config.beam_size > 1:
        search = beam_search(decoder, config, frame, length)
    else:
        search = greedy_or_sampling(context, decoder, config, frame, length)
    run = run_static if on_tpu(context) else run_shrinking
    return run(decoder, search, length)


def generate(context: Context, decoder: Decoder, config: DecodeConfig, length: int) -> Decoded:
    """Returns each row's best output, [B, length], and its score, [B], after a start of padding."""
    rows = shape_of(tf.nest.flatten(decoder.state)[0])[0]
    frame = Frame.after_token(PAD, rows, length)
    ids, scores = generate_candidates(context, decoder, config, frame, length)
    return Decoded(ids[:, 0], scores[:, 0])
