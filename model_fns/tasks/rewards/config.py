"""The settings of training on a reward."""

from collections.abc import Callable
from dataclasses import dataclass

from seqsmith.data.errors import InputError
from seqsmith.data.settings import Section, setting

RewardFunction = Callable[[str, str], float]
"""A function of (prediction, reference) that returns a finite number. Higher is better."""
OWN = "own"


@dataclass(frozen=True, kw_only=True)
class RewardConfig(Section):
    """Fine-tuning a seq2seq model on a reward for whole outputs. No checkpoint passes it on."""

    section = "reward"

    metric: str | None = setting(
        None,
        "The reward to train on, if any. own records that --reward_function was given.",
        choices=("rouge1", "rouge2", "rougeL", OWN),
    )
    measure: str = setting("f", "The ROUGE score, on 0-1.", choices=("f", "precision", "recall"))
    over: str = setting(
        "ids",
        "ids compares token ids in the graph. text compares stemmed words, on the host.",
        choices=("ids", "text"),
    )
    method: str = setting("reinforce", "The estimator.", choices=("reinforce", "risk", "relax"))
    baseline: str = setting(
        "greedy",
        "What reinforce subtracts from the reward. hinge is greedy without negative advantages, "
        "and leave_one_out is the mean reward of the row's other samples.",
        choices=("none", "constant", "greedy", "hinge", "value", "leave_one_out"),
    )
    constant: float = setting(0.0, "The constant baseline.")
    samples: int | None = setting(
        None, "Samples per row. Default: 4 for risk and leave_one_out, else 1.", least=1, most=64
    )
    temperature: float = setting(
        1.0,
        "Divides the logits, both to draw the samples and to score them.",
        least=0.01,
        most=100,
    )
    sampler: str = setting(
        "decoder",
        "teacher_forced draws each token after the reference's, with no decoding loop.",
        choices=("decoder", "teacher_forced"),
    )
    sharpness: float = setting(
        0.1, "risk weights samples by probability to this power.", least=1e-6
    )
    weight: float = setting(
        1.0, "Weight of the reward loss. Cross-entropy gets 1 minus this.", least=0, most=1
    )
    mix: str = setting(
        "weight",
        "weight sums the two losses. switch picks one per step, the reward with chance weight.",
        choices=("weight", "switch"),
    )
    critic_rate: float = setting(
        1e-3, "Adam's rate for the learned value, or for RELAX's control variate.", least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.compares_samples and self.samples == 1:
            name = "Expected risk" if self.method == "risk" else "The leave_one_out baseline"
            raise InputError(f"{name} compares candidates: reward.samples must be 2 or more.")
        is_read = {
            "baseline": self.method == "reinforce",
            "constant": self.baseline == "constant",
            "sharpness": self.method == "risk",
            "critic_rate": self.has_critic,
            "mix": self.weight < 1,
            **dict.fromkeys(("measure", "over"), self.metric != OWN),
        }
        for key, matters in is_read.items():
            if not matters and getattr(self, key) != getattr(RewardConfig, key):
                raise InputError(f"reward.{key} does nothing with these settings. Leave it out.")

    @property
    def count(self) -> int:
        """Returns the number of samples for each row."""
        return self.samples or (4 if self.compares_samples else 1)

    @property
    def compares_samples(self) -> bool:
        return self.method == "risk" or self.baseline == "leave_one_out"

    @property
    def needs_greedy_output(self) -> bool:
        return self.method == "reinforce" and self.baseline in ("greedy", "hinge")

    @property
    def has_critic(self) -> bool:
        return self.method == "relax" or self.baseline == "value"
