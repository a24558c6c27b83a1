"""The settings of decoding."""

from dataclasses import dataclass

from seqsmith.data.errors import InputError
from seqsmith.data.settings import Section, setting

MAX_LENGTH = 65_536


@dataclass(frozen=True, kw_only=True)
class DecodeConfig(Section):
    """How outputs are generated, for `evaluate` and `predict` alike."""

    section = "decode"

    max_decode_len: int | None = setting(
        None, "Most tokens generated. Default: data.max_target_len.", least=1, most=MAX_LENGTH
    )
    min_decode_len: int = setting(0, "Tokens that must come before end-of-sequence.", least=0)
    beam_size: int = setting(1, "1 means greedy decoding or sampling.", least=1, most=256)
    beam_alpha: float = setting(0.8, "Exponent of the length penalty.", least=-10, most=10)
    beam_start: int = setting(5, "Offset of the length penalty. transformers' is 0.", least=0)
    beam_min: int = setting(0, "A shorter hypothesis loses 1000 points.", least=0)
    beam_max: int = setting(-1, "If above 0, a longer hypothesis loses 1000 points.", least=-1)
    early_stopping: str | None = setting(
        None,
        "End beam search as transformers does with this value. Default: once no beam can win.",
        choices=("true", "false", "never"),
    )
    temperature: float = setting(0.0, "Above 0, tokens are sampled.", least=0)
    top_k: int = setting(0, "If above 0, sample among this many likeliest tokens.", least=0)
    top_p: float = setting(0.0, "If above 0, the mass of nucleus sampling.", least=0, most=1)
    num_candidates: int | None = setting(
        None, "Also give this many best beams, or samples, with their scores.", least=1, most=256
    )
    no_repeat_ngram_size: int = setting(
        0, "If above 0, no run of this many tokens occurs twice.", least=0, most=128
    )
    repetition_penalty: float = setting(
        1.0, "Above 1, a token that has occurred is less likely.", least=0.001, most=1000
    )
    forced_first_id: int | None = setting(None, "The id that starts every output.", least=0)
    forced_last_id: int | None = setting(
        None, "The id that ends an output at the length limit. 1 is end-of-sequence.", least=0
    )
    unsupported: tuple[str, ...] = setting(
        (),
        "The checkpoint's generation settings that Seqsmith lacks, as KEY=JSON. Nothing is "
        "generated until this is emptied.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.top_k or self.top_p) and not self.temperature:
            raise InputError("decode.top_k and top_p act on sampling: set decode.temperature=1.")
        if self.temperature and self.beam_size > 1:
            raise InputError(
                f"Sampling and beam search (decode.beam_size {self.beam_size}) exclude each other: "
                "pass --beam_size 1, or set decode.temperature=0."
            )
        if self.candidates > self.beam_size and not self.temperature:
            raise InputError(
                f"decode.num_candidates is {self.candidates}, but decode.beam_size is only "
                f"{self.beam_size}. Pass --beam_size {self.candidates}, or sample with "
                "--set decode.temperature=1."
            )

    @property
    def candidates(self) -> int:
        """The number of outputs for each row."""
        return self.num_candidates or 1

    @property
    def width(self) -> int:
        """The number of hypotheses that are decoded side by side in each row."""
        return max(self.beam_size, self.candidates)

    def require_supported(self) -> None:
        """Refuses to generate while the checkpoint asks for something that would be ignored."""
        if self.unsupported:
            listed = ", ".join(f"{entry:.60}" for entry in self.unsupported)
            raise InputError(
                f"This checkpoint's generation settings have {listed}, which Seqsmith cannot "
                "follow. To generate without that, pass --set 'decode.unsupported=[]'."
            )
