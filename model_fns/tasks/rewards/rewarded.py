"""A seq2seq model trained on a reward, alone or mixed with cross-entropy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from seqsmith.data.features import Batch
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.traits import DataTraits
from seqsmith.data.vocabulary import PAD
from seqsmith.model_fns.core.context import Context, forward_pass
from seqsmith.model_fns.core.measures import Loss, Mean
from seqsmith.model_fns.core.shapes import padded_to
from seqsmith.model_fns.core.traits import ScopedAdam, StepTraits
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.tasks.rewards import estimators, scores
from seqsmith.model_fns.tasks.rewards.config import RewardConfig, RewardFunction
from seqsmith.model_fns.tasks.rewards.rollouts import Rollouts, repeat_rows, roll_out
from seqsmith.model_fns.tasks.seq2seq import Seq2SeqTask
from seqsmith.model_fns.tasks.wrapper import Wrapper

_NEEDS_THE_HOST = (
    "a reward on text is computed by Python on the host, which a TPU's step cannot call. "
    "Use a ROUGE with reward.over=ids"
)


class Rewarded(Wrapper):
    """Adds `reward_loss`, which equals 1 - reward but has the estimator and critic gradients."""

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
        config, factor = self._config, self._config.weight
        if context.training and config.mix == "switch":
            draw = forward_pass(context).for_all_rows().uniform([1], "switch")[0]
            factor = tf.cast(draw < factor, tf.float32)
        means: dict[str, Mean] = {}
        if config.weight < 1 or not context.training:
            means = self.measure_inner(context, batch, 1 - factor)
        return means | self._reward_means(context, batch, factor)

    def _reward_means(self, context: Context, batch: Batch, factor: tf.Tensor) -> dict[str, Mean]:
        config, data = self._config, self.inner.data
        copies = config.count
        is_forced = config.sampler == "teacher_forced"
        rollouts = roll_out(self.inner, context, batch, config)
        reference = repeat_rows(padded_to(batch["targets"], data.max_target_len), copies)

        def by_row(x: tf.Tensor) -> tf.Tensor:
            return tf.reduce_mean(tf.reshape(x, [-1, copies]), 1)

        rewards = tf.stop_gradient(self._reward(rollouts.ids, reference))
        error = None
        loss = 1 - by_row(rewards)
        if config.method == "risk":
            loss = estimators.expected_risk(rollouts, rewards, copies, config.sharpness)
        elif context.training:
            if config.method == "relax":
                length = data.max_target_len if is_forced else rollouts.ids.shape[1]
                repeated = forward_pass(context).with_rows_repeated(copies)
                surrogate, error = estimators.relax(repeated, rollouts, rewards, reference, length)
            else:
                advantages = self._advantages(context, rollouts, rewards, reference)
                surrogate = estimators.reinforce(rollouts, advantages)
                if config.has_critic:
                    error = tf.reduce_sum(tf.square(advantages) * rollouts.real, 1)
            # The surrogate trains only the model, and the error only the critic.
            surrogate += 0.0 if error is None else error
            loss += by_row(surrogate - tf.stop_gradient(surrogate))
        means = {"reward_loss": Loss(loss, coefficient=factor), "reward": Mean(by_row(rewards))}
        return means if error is None else means | {"critic_loss": Mean(by_row(error))}

    def _reward(self, ids: tf.Tensor, reference: tf.Tensor) -> tf.Tensor:
        if self._function:
            return scores.on_host(self._function, self.inner.vocabulary, ids, reference)
        if (bos_id := self.inner.vocabulary.bos_id) is not None:
            # Every text starts with this token, so matching it earns nothing.
            ids, reference = (tf.where(tf.equal(x, bos_id), PAD, x) for x in (ids, reference))
        return scores.token_rouge(ids, reference, str(self._config.metric), self._config.measure)

    def _advantages(
        self, context: Context, rollouts: Rollouts, rewards: tf.Tensor, reference: tf.Tensor
    ) -> tf.Tensor:
        """Returns reward minus baseline: [samples, 1], or [samples, time] for a learned value."""
        baseline = self._config.baseline
        if baseline == "value":
            return rewards[:, None] - estimators.critic_value(context, rollouts.states)
        if baseline in ("none", "constant"):
            return rewards[:, None] - self._config.constant
        copies = self._config.count
        if baseline == "leave_one_out":
            return (rewards - estimators.mean_of_others(rewards, copies))[:, None]
        of_greedy = self._reward(rollouts.greedy, reference[::copies])
        gains = (rewards - repeat_rows(of_greedy, copies))[:, None]
        return tf.nn.relu(gains) if baseline == "hinge" else gains

    def data_traits(self) -> DataTraits:
        refusal = "a reward is for one example's whole output"
        return replace(super().data_traits(), packing_refusal=refusal)

    def step_traits(self) -> StepTraits:
        traits = super().step_traits()
        adam = ScopedAdam(self._critic, self._config.critic_rate)
        return replace(
            traits,
            optional_scopes=(*traits.optional_scopes, self._critic),
            second_optimizer=adam if self._config.has_critic else None,
            tpu_refusal=_NEEDS_THE_HOST if self._function else None,
        )
