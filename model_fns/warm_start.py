"""Plans which variables start from which tensors of a checkpoint."""

from __future__ import annotations

import collections
import json
import logging
import math
import os
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.core.renaming import apply_renames, common_prefix_length, suggest_rule
from seqsmith.model_fns.core.weights import CARRIED, TRAINING_ONLY, Weight, matching_names

log = logging.getLogger(__name__)

Shapes = Mapping[str, Sequence[int]]
REPORT = "warm_start.json"
_ALMOST_NOTHING = 0.1
_TRAINING_STATE = re.compile(
    r"(.*/)?(global_step|beta[12]_power)"
    r"|.*/(Adafactor|Adam|AdamWeightDecayOptimizer|adam_[mv])(_\d+)?"
    rf"|.*_slot_(v|vr|vc|m)|{CARRIED}.*|{TRAINING_ONLY}/.*"
)


@dataclass(frozen=True)
class WarmStart:
    """Holds a checked plan, which never includes the global step or the optimizer's slots.

    Attributes:
        assignment_map: Maps each loaded name in the checkpoint to its name in the model.
        new: Variables declared to start from their initial values.
        unused: Weights in the checkpoint that nothing loads.
        share: The fraction of the model's parameters that are loaded.
    """

    checkpoint: str
    assignment_map: dict[str, str]
    new: list[str]
    unused: list[str]
    share: float

    def without(self, names: Container[str]) -> WarmStart:
        """Returns a plan that loads none of these variables of the model."""
        kept = {old: new for old, new in self.assignment_map.items() if new not in names}
        return replace(self, assignment_map=kept)

    def announce(self, source: str) -> None:
        log.info(
            "From %s: %d variables loaded (%.4g%% of the parameters), %d new, %d unused.",
            *(source, len(self.assignment_map), 100 * self.share, len(self.new), len(self.unused)),
        )
        for label, names in (("new", self.new), ("unused", self.unused)):
            if names:
                log.info("  %s: %s", label, _first_few(names))
        if replaced := sorted(set(self.new) & set(self.unused)):
            log.warning(
                "Trained weights of %s are replaced by new ones: %s.", source, _first_few(replaced)
            )
        loaded, total = len(self.assignment_map), len(self.assignment_map) + len(self.new)
        if min(self.share, loaded / total) < _ALMOST_NOTHING:
            log.warning(
                "Almost nothing is loaded from %s: %d of %d variables, with %.2g%% of the "
                "parameters. The rest is not pretrained. Check warm_start.new and rename.",
                *(source, loaded, total, 100 * self.share),
            )

    def record(self, source: str, model_dir: str) -> None:
        report = {"source": source, "share_of_parameters_loaded": self.share}
        names = {"loaded": self.assignment_map, "new": self.new, "unused": self.unused}
        files.write_json(os.path.join(model_dir, REPORT), report | names)


def _first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")


def require_same_source(model_dir: str, source: str) -> None:
    """Refuses to resume a run as if it had started from `source`, when it did not."""
    path = os.path.join(model_dir, REPORT)
    first = files.read_json_object(path)["source"] if storage.exists(path) else None
    if first != source:
        held = f"a run that started from {first}, not" if first else "weights that did not start"
        raise InputError(
            f"{model_dir} holds {held} from {source}. Choose a new model directory to start from "
            "there, or give no initial checkpoint to resume."
        )


def require_resumable(model_dir: str, saved: Iterable[str]) -> None:
    """Raises if the latest checkpoint lacks a variable, as a released model lacks the slots."""
    if latest := tf.train.latest_checkpoint(model_dir):
        reader = tf.compat.v1.train.NewCheckpointReader(latest)
        if missing := next((name for name in saved if not reader.has_tensor(name)), None):
            raise InputError(
                f"{latest} has no {missing}, so it is not a run of this model and optimizer to "
                "resume. Pass it as init_checkpoint, and an empty folder as model_dir."
            )


def checkpoint_shapes(checkpoint: str) -> dict[str, list[int]]:
    """Returns the shape of each tensor except the global step and the optimizer's slots."""
    return without_training_state(all_shapes(checkpoint))


def all_shapes(checkpoint: str) -> dict[str, list[int]]:
    try:
        return tf.compat.v1.train.NewCheckpointReader(checkpoint).get_variable_to_shape_map()
    except (tf.errors.OpError, ValueError, RuntimeError, IndexError):
        raise InputError(
            f"{checkpoint} is not a readable TensorFlow checkpoint. Give its prefix, such as "
            "model.ckpt-1000, and check that its .index and .data files are whole."
        ) from None


def without_training_state(shapes: Shapes) -> dict[str, list[int]]:
    return {
        name: list(shapes[name]) for name in sorted(shapes) if not _TRAINING_STATE.fullmatch(name)
    }


def plan_warm_start(
    weights: Mapping[str, Weight],
    checkpoint: str,
    *,
    rename: Sequence[str] = (),
    new: Sequence[str] = (),
    optional: Sequence[str] = (),
    stored: Shapes | None = None,
) -> WarmStart:
    """Matches a model's weights to a checkpoint's, or raises `InputError` with every mismatch.

    Args:
        rename: Rules `REGEX=>REPLACEMENT`, applied in order to the checkpoint's names.
        new: Regular expressions for the variables that must not be loaded.
        optional: Scopes that are new if the checkpoint has nothing under them.
        stored: The checkpoint's shapes, if they are known already.
    """
    stored = checkpoint_shapes(checkpoint) if stored is None else stored
    wanted = {name: list(weight.shape) for name, weight in weights.items()}
    origins = apply_renames(stored, rename)
    fresh = matching_names(new, wanted, "warm_start.new")
    absent = set(optional) - {name.partition("/")[0] for name in origins}
    fresh |= {name for name in wanted if name.partition("/")[0] in absent}
    loaded = {name: origins[name] for name in wanted if name in origins and name not in fresh}
    unused = {name: stored[origin] for name, origin in origins.items() if name not in loaded}
    missing = {n: shape for n, shape in wanted.items() if n not in origins and n not in fresh}
    conflicts = {n: stored[origin] for n, origin in loaded.items() if stored[origin] != wanted[n]}
    if missing or conflicts:
        problems = [f"  {name} {shape}: not in the checkpoint" for name, shape in missing.items()]
        problems += [f"  {n} {wanted[n]}: the checkpoint has {s}" for n, s in conflicts.items()]
        heading = f"{len(problems)} of {len(wanted)} variables cannot be loaded from {checkpoint}:"
        if missing and unused:
            problems.append(f"Its unused tensors include {', '.join(list(unused)[:3])}.")
        fixes = _suggest_fixes(missing, conflicts, unused, {name: wanted[name] for name in loaded})
        raise InputError("\n".join([heading, *problems, *fixes]))
    if not loaded:
        raise InputError(f"warm_start.new matches every variable: none is left for {checkpoint}.")
    sizes = {name: math.prod(shape) for name, shape in wanted.items()}
    return WarmStart(
        checkpoint,
        {origin: name for name, origin in loaded.items()},
        sorted(fresh),
        [origins[name] for name in unused],
        sum(sizes[name] for name in loaded) / sum(sizes.values()),
    )


def _suggest_fixes(missing: Shapes, conflicts: Shapes, unused: Shapes, loaded: Shapes) -> list[str]:
    """Returns advice for a failed warm start. `loaded` has the model's shapes, conflicts too."""
    fixes = []
    left = [*missing, *conflicts]
    if suggestion := suggest_rule(missing, unused, loaded):
        rule, found = suggestion
        fixes.append(f"This rule finds {len(found)} of them: --set 'warm_start.rename={rule}'")
        left = [name for name in left if name not in found]
    if conflicts:
        fixes.append("Shapes differ when the model's sizes or vocabulary are not the source's.")
    if len(left) > (1 - _ALMOST_NOTHING) * (len(missing) + len(loaded)):
        fixes.append(
            "Almost nothing fits. Check that this is a checkpoint of this model: "
            "`seqsmith checkpoint inspect` lists its tensors."
        )
    elif left:
        patterns = json.dumps([f"^{re.escape(name)}$" for name in left])
        if len(left) > 4:
            patterns = re.escape(left[0][: common_prefix_length(*left)]) or "REGEX"
        fixes.append(f"If the others are meant to start anew: --set 'warm_start.new={patterns}'")
    return fixes


def get_assignment_map_from_checkpoint(
    tvars: Iterable[tf.Variable], init_checkpoint: str
) -> tuple[dict[str, str], dict[str, int]]:
    """Matches variables to a checkpoint by exact name, for `init_from_checkpoint`, as BERT does.

    It checks no shapes and accepts missing variables. Unlike BERT's function, it warns of those.

    Returns:
        An ordered map from name to name, in the checkpoint's order; and a dict with the value 1
        under both `name` and `name:0` for each match.
    """
    names = {re.sub(r":\d+$", "", variable.name) for variable in tvars}
    matched = [name for name, _ in tf.train.list_variables(init_checkpoint) if name in names]
    if missed := sorted(names - set(matched)):
        log.warning("Not in %s, so not initialised from it: %s", init_checkpoint, ", ".join(missed))
    assignment_map = collections.OrderedDict((name, name) for name in matched)
    return assignment_map, {name + suffix: 1 for name in matched for suffix in ("", ":0")}
