"""Reads and writes a model directory's files, so that a crash at any moment loses nothing."""

import contextlib
import fcntl
import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqsmith.data import disk, files, storage
from seqsmith.data.errors import InputError, NonFiniteError
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.settings import Settings
from seqsmith.model_fns.warm_start import REPORT
from seqsmith.pipeline.checkpoints import history, tensors
from seqsmith.pipeline.config.parsing import build_config, nest_by_section, parse_settings
from seqsmith.pipeline.json_lines import to_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
LORA_FORMAT_VERSION = 2
"""Only a LoRA run has it. Its checkpoints are not whole models, as those of version 1 are."""
MANIFEST = "seqsmith.json"
VOCABULARY = "vocab.model"
METRICS = "metrics.jsonl"
EVALUATIONS = "evaluations.jsonl"
SAMPLES = "evaluation_samples.jsonl"
INVOCATIONS = "invocations.jsonl"
"""Has a record for each call that trained: its first `step`, `last_step`, `command` (null from
Python), `started` and `seconds`. Older directories lack the file."""
_CHECKPOINT_LIST = "checkpoint"
RUN_FILES = (METRICS, EVALUATIONS, SAMPLES, INVOCATIONS, REPORT, _CHECKPOINT_LIST)
_PREFIX = "model.ckpt"
_LEFTOVER = re.compile(r"(.*\.)?[0-9a-f]{32}\.partial")


@dataclass(frozen=True)
class Manifest:
    """The content of seqsmith.json.

    Attributes:
        fingerprints: Identify the run's data, vocabulary and teacher by their content.
        origins: Name the layer that each setting came from. Older directories have none.
    """

    task: str
    settings: Settings
    fingerprints: dict[str, str]
    origins: dict[str, str] = field(default_factory=dict)

    @property
    def uses_lora(self) -> bool:
        return bool(self.settings.get("lora.rank"))


class ModelDir:
    """A model directory. Only the holder of `locked()` may call the methods that write."""

    def __init__(self, path: str) -> None:
        self.path = files.absolute(path)

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def checkpoint(self, step: int) -> str:
        return self.file(f"{_PREFIX}-{step}")

    @property
    def base_checkpoint(self) -> str:
        """Returns the prefix of the weights that a LoRA run freezes, which it writes once."""
        return self.file("lora_base/frozen.ckpt")

    def steps(self) -> list[int]:
        listed = tensors.list_checkpoints(self.path)
        return [step for step, prefix in listed if prefix == self.checkpoint(step)]

    def has_manifest(self) -> bool:
        return storage.exists(self.file(MANIFEST))

    def manifest(self) -> Manifest:
        path = self.file(MANIFEST)
        stored = files.read_json_object(path)
        if stored.get("format_version") not in (FORMAT_VERSION, LORA_FORMAT_VERSION):
            raise InputError(
                f"{path} has the format version {stored.get('format_version')}, and this Seqsmith "
                f"reads versions {FORMAT_VERSION} and {LORA_FORMAT_VERSION}. Upgrade Seqsmith."
            )
        stored.setdefault("origins", {})
        kinds = {"task": str, "config": dict, "fingerprints": dict, "origins": dict}
        if not all(isinstance(stored.get(key), kind) for key, kind in kinds.items()):
            raise InputError(f"{path} is damaged: it must hold {', '.join(kinds)}.")
        settings = parse_settings(stored["config"]) | {"train.model_dir": self.path}
        if settings.get("vocab.file"):
            settings["vocab.file"] = self.file(VOCABULARY)
        return Manifest(stored["task"], settings, stored["fingerprints"], stored["origins"])

    def read_records(self, name: str) -> list[dict[str, Any]]:
        """Returns the JSON Lines records that have a `step`. Skips a line cut off by a crash."""
        records = []
        if storage.exists(self.file(name)):
            for line in files.read_bytes(self.file(name)).split(b"\n"):
                with contextlib.suppress(ValueError, RecursionError):
                    records.append(json.loads(line))
        return [x for x in records if isinstance(x, dict) and isinstance(x.get("step"), int)]

    def newest_intact_step(self) -> int | None:
        """Returns None if there is no checkpoint. Skips damaged ones, with a warning."""
        return self._first_intact(self.steps()[::-1], tensors.verify_checkpoint)

    def preferred_step(self) -> int:
        """Returns the step of the best checkpoint if the run was evaluated, else of the newest."""
        steps = self.steps()[::-1]
        config = build_config(self.manifest().settings).eval
        evaluations = [e for e in self.read_records(EVALUATIONS) if e["step"] in steps]
        best = history.best(evaluations, config)
        best_step = best["step"] if best else None
        best_first = sorted(steps, key=lambda step: step != best_step)
        step = self._first_intact(best_first, tensors.require_intact)
        if step is None:
            raise InputError(f"{self.path} has no checkpoint yet. Train first.")
        if step == best_step and step != steps[0]:
            message = "Using step %d, the best by %s; the newest is %d."
            log.info(message, step, config.metric, steps[0])
        return step

    def _first_intact(self, steps: Sequence[int], verify: Callable[[str], None]) -> int | None:
        tensors.require_readable_path(self.path)
        for step in steps:
            try:
                verify(self.checkpoint(step))
                return step
            except tensors.DamagedCheckpoint as error:
                log.warning("%s. Falling back to another.", str(error).rstrip("."))
        if steps:
            raise InputError(f"Every checkpoint in {self.path} is damaged. Restore it from a copy.")
        return None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the directory, and keeps other trainers out of it if it is local."""
        existed = storage.exists(self.path)
        try:
            tf.io.gfile.makedirs(self.path)
            if not storage.is_folder(self.path):
                raise InputError(f"{self.path} is a file. Choose a folder for --model_dir.")
        except tf.errors.OpError as error:
            if no_room := disk.as_os_error(error, self.path):
                raise no_room from error
            raise InputError(f"Cannot make the model directory: {error.message}") from None
        if not storage.is_local(self.path):
            yield
            return
        # The kernel drops a lock on the folder itself when its holder dies, however it dies.
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                existed = True
                raise InputError(
                    f"Another process is training in {self.path}. Stop it, or use another folder."
                ) from None
            except OSError as error:
                log.warning("Cannot lock %s (%s): start no second run in it.", self.path, error)
            yield
        finally:
            if not existed and not os.listdir(self.path):
                os.rmdir(self.path)
            os.close(descriptor)

    def write_manifest(self, manifest: Manifest, vocabulary: bytes | None) -> None:
        settings = manifest.settings | {"train.model_dir": None}
        if vocabulary is not None:
            files.write_atomically(self.file(VOCABULARY), vocabulary)
            settings["vocab.file"] = VOCABULARY
        version = LORA_FORMAT_VERSION if manifest.uses_lora else FORMAT_VERSION
        stored = {"format_version": version, "task": manifest.task}
        stored |= {"config": nest_by_section(settings), "fingerprints": manifest.fingerprints}
        files.write_json(self.file(MANIFEST), stored | {"origins": manifest.origins})

    def rewind(self, step: int) -> None:
        """Clears away what a crash left after the checkpoint at `step`."""
        for name in filter(_LEFTOVER.fullmatch, files.list_names(self.path)):
            storage.remove(self.file(name))
        for later in (s for s in self.steps() if s > step):
            storage.make_folder(self.file("damaged"))
            for path in tensors.checkpoint_files(self.checkpoint(later)):
                aside = self.file(f"damaged/{os.path.basename(path)}")
                storage.replace(path, aside)
        # A line of metrics is about the update that starts at its step.
        last_kept = dict.fromkeys((METRICS, INVOCATIONS), step - 1)
        # A run without a checkpoint starts afresh, perhaps from other weights than before.
        last_kept |= dict.fromkeys((EVALUATIONS, SAMPLES), step or -1)
        for name, last in last_kept.items():
            if storage.exists(self.file(name)):
                self.write_records(name, [r for r in self.read_records(name) if r["step"] <= last])
        self._write_checkpoint_list()

    def write_records(self, name: str, records: Sequence[Mapping[str, Any]]) -> None:
        files.write_atomically(self.file(name), "".join(to_json(r) + "\n" for r in records))

    def append_records(self, name: str, records: Sequence[Mapping[str, Any]]) -> None:
        with storage.open_file(self.file(name), "a") as file:
            file.write("".join(to_json(record) + "\n" for record in records))

    def save(self, step: int, arrays: Mapping[str, np.ndarray]) -> None:
        for name, value in arrays.items():
            if not np.isfinite(value).all():
                raise NonFiniteError(
                    f"By step {step}, {name} is not finite, so no checkpoint was written. "
                    "Lower the learning rate."
                )
        try:
            tensors.write_tensors(self.checkpoint(step), arrays)
        except OSError as error:
            raise _cannot_save(step, error.strerror or str(error), error.errno) from error
        except tf.errors.OpError as error:
            raise _cannot_save(step, error.message.strip().splitlines()[-1]) from error
        self._write_checkpoint_list()

    def rotate(self, keep: int, best_step: int | None) -> None:
        """Removes all but the `keep` newest checkpoints and the best."""
        for step in self.steps()[:-keep]:
            if step != best_step:
                for path in tensors.checkpoint_files(self.checkpoint(step)):
                    storage.remove(path)
        self._write_checkpoint_list()

    def _write_checkpoint_list(self) -> None:
        """Writes Estimator's list of checkpoints, with relative paths so the folder can move."""
        if names := [f"{_PREFIX}-{step}" for step in self.steps()]:
            lines = [f'model_checkpoint_path: "{names[-1]}"\n']
            lines += [f'all_model_checkpoint_paths: "{name}"\n' for name in names]
            files.write_atomically(self.file(_CHECKPOINT_LIST), "".join(lines))


def _cannot_save(step: int, reason: str, number: int | None = None) -> OSError:
    error = OSError(
        f"Cannot write the checkpoint of step {step}: {reason}\n"
        "Earlier checkpoints are whole. Make room, then run the same command again."
    )
    error.errno = number
    return error
