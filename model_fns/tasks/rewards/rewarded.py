"""A seq2seq model trained on a reward, alone or mixed with cross-entropy."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import tensorflow as tf

from seqsmith.data.features import Batch
from seqsmith.data.traits import DataTraits
from seqsmith.model_fns.core.context import Context, forward_pass
from seqsmith.model_fns.core.measures import Loss, Mean
from seqsmith.model_fns.core.shapes import padded_to
from seqsmith.model_fns.core.traits import ScopedAdam, StepTraits
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.tasks.rewards import estimators, scores
from seqsmith.model_fns.tasks.rewards.config import RewardConfig, RewardFunction
from seqsmith.model_fns.tasks.rewards.rollouts import Rollouts, repeated, roll_out
from seqsmith.model_fns.tasks.seq2seq import Seq2SeqTask
from seqsmith.model_fns.tasks.wrapper import Wrapper

_NEEDS_THE_HOST = (
    "a reward on text is computed by Python on the host, which a TPU's step cannot call. "
    "Use a ROUGE with reward.over=ids"
)


class Rewarded(Wrapper):
    """`reward_loss` reads as 1 - reward, and has the gradients of the estimator and the critic."""

    inner: Seq2SeqTask

    def __init__(
        self, inner: Seq2SeqTask, config: RewardConfig, function: RewardFunction | None = None
    ) -> None:
        super().__init__(inner)
        self._config = config
        self._critic = estimators.CONTROL_VARIATE if config.method == "relax" else estimators.VALUE
        self._function = function or (scores.text_rouge(config) if config.over == "text" else None)

    def weights(self) -> Mapping[str, Weight]:
        weights = dict(self.inner.weights())
        if self._config.has_critic:
            weights |= estimators.critic_weights(self.inner.model.hidden_size, self._critic)
        return weights

    def measure(self, context: Context, batch: Batch) -> Mapping[str, Mean]:
        config, share = self._config, self._config.weight
        if context.training and config.mix == "switch":
            draw = forward_pass(context).for_all_rows().uniform([1], "switch")[0]
            share = tf.cast(draw < share, tf.float32)
        means: dict[str, Mean] = {}
        if config.weight < 1 or not context.training:
            means = self.measure_inner(context, batch, 1 - share)
        return means | self._on_reward(context, batch, share)

    def _on_reward(self, context: Context, batch: Batch, share: tf.Tensor) -> dict[str, Mean]:
        config, copies, data = self._config, self._config.count, self.inner.data
        is_forced = config.sampler == "teacher_forced"
        rollouts = roll_out(self.inner, context, batch, copies, teacher_forced=is_forced)
        reference = repeated(padded_to(batch["targets"], data.max_target_len), copies)

        def reward_of(ids: tf.Tensor) -> tf.Tensor:
            if self._function:
                return scores.on_host(self._function, self.inner.vocabulary, ids, reference)
            return scores.token_rouge(ids, reference, str(config.metric), config.measure)

        def by_row(x: tf.Tensor) -> tf.Tensor:
            return tf.reduce_mean(tf.reshape(x, [-1, copies]), 1)

        rewards, error = tf.stop_gradient(reward_of(rollouts.ids)), None
        loss = 1 - by_row(rewards)
        if config.method == "risk":
            loss = estimators.expected_risk(rollouts, rewards, copies, config.sharpness)
        elif context.training:
            if config.method == "relax":
                length = rollouts.ids.shape[1] if not is_forced else data.max_target_len
                wide = forward_pass(context).with_rows_repeated(copies)
                surrogate, error = estimators.relax(wide, rollouts, rewards, reference, length)
            else:
                advantages = self._advantages(context, rollouts, rewards, reward_of)
                surrogate = estimators.reinforce(rollouts, advantages)
                if config.has_critic:
                    error = tf.reduce_sum(tf.square(advantages) * rollouts.real, 1)
            # The two reach different weights.
            surrogate += 0.0 if error is None else error
            loss += by_row(surrogate - tf.stop_gradient(surrogate))
        means = {"reward_loss": Loss(loss, coefficient=share), "reward": Mean(by_row(rewards))}
        return means if error is None else means | {"critic_loss": Mean(by_row(error))}

    def _advantages(
        self,
        context: Context,
        rollouts: Rollouts,
        rewards: tf.Tensor,
        reward_of: Callable[[tf.Tensor], tf.Tensor],
    ) -> tf.Tensor:
        """[samples, 1]; or [samples, time] from a learned value, which knows only the past."""
        baseline = self._config.baseline
        if baseline == "value":
            return rewards[:, None] - estimators.critic_value(context, rollouts.states)
        if baseline in ("none", "constant"):
            return rewards[:, None] - self._config.constant
        gains = (rewards - reward_of(rollouts.greedy))[:, None]
        return tf.nn.relu(gains) if baseline == "hinge" else gains

    def data_traits(self) -> DataTraits:
        refusal = "a reward is for one example's whole output"
        return replace(super().data_traits(), packing_refusal=refusal)

    def step_traits(self) -> StepTraits:
        traits, adam = super().step_traits(), ScopedAdam(self._critic, self._config.critic_rate)
        return replace(
            traits,
            optional_scopes=(*traits.optional_scopes, self._critic),
            second_optimizer=adam if self._config.has_critic else None,
            tpu_refusal=_NEEDS_THE_HOST if self._function else None,
        )
