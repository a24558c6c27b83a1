"""Chooses the TensorFlow image that a TPU boots, and the environment variables that it needs."""

import re
from dataclasses import dataclass

from seqsmith.launch.accelerators import WITH_STREAM_EXECUTOR, Accelerator
from seqsmith.launch.errors import LaunchError

_NAME = re.compile(r"tpu-vm-tf-(\d+)\.(\d+)\.(\d+)(-pod)?(?:-(se|pjrt))?")


@dataclass(frozen=True)
class Image:
    """One of Google's TPU VM images. `name` is what gcloud calls a runtime version."""

    name: str
    has_estimator: bool
    pod: bool
    pjrt: bool

    def environment(self, tpu_name: str) -> dict[str, str]:
        if self.pod:
            # A server on each host holds the chips, and the training process only directs them.
            return {"TPU_NAME": tpu_name, "TPU_LOAD_LIBRARY": "0"}
        variables = {"TPU_NAME": "local"}
        if self.pjrt:
            variables["NEXT_PLUGGABLE_DEVICE_USE_C_API"] = "true"
            variables["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"] = "/lib/libtpu.so"
        return variables


def choose_image(accelerator: Accelerator, runtime: str, wanted: str | None = None) -> Image:
    """Returns the image named `wanted`, or the default. Refuses an image that cannot work."""
    is_pod = accelerator.hosts > 1
    has_executor = accelerator.generation in WITH_STREAM_EXECUTOR
    version, interface = ("2.15.1", "se") if has_executor else ("2.18.0", "pjrt")
    default = f"tpu-vm-tf-{version}{'-pod' if is_pod else ''}-{interface}"
    name = wanted or default

    def refusal(reason: str) -> LaunchError:
        return LaunchError(f"--image {name} {reason}. Leave it out to use {default}.")

    parts = _NAME.fullmatch(name)
    if parts is None:
        raise refusal("is not one of the TensorFlow images, tpu-vm-tf-X.Y.Z[-pod][-se|-pjrt]")
    tensorflow = tuple(map(int, parts.group(1, 2, 3)))
    image = Image(name, tensorflow < (2, 16), pod=bool(parts[4]), pjrt=parts[5] == "pjrt")
    if tensorflow < (2, 15, 1):
        raise refusal("has a TensorFlow older than 2.15.1")
    if is_pod and not image.pod:
        raise refusal(f"is not for pods, and a {accelerator.name} has {accelerator.hosts} hosts")
    if image.pod and not is_pod:
        raise refusal(f"is for pods, and a {accelerator.name} has one host")
    if not (has_executor or image.pjrt):
        raise refusal(f"lacks PJRT, which {accelerator.generation} needs")
    if runtime == "estimator" and (image.pjrt or not image.has_estimator):
        raise refusal("needs --runtime distribute: on a TPU, Estimator needs 2.15 without PJRT")
    return image


def choose_program_image(accelerator: Accelerator, wanted: str | None = None) -> Image:
    """Returns the image for a user's own program, which has no runtime but Estimator."""
    if accelerator.generation not in WITH_STREAM_EXECUTOR:
        raise LaunchError(
            f"--script needs Estimator, and {accelerator.generation} has only PJRT, on which "
            "TPUEstimator is not known to run. Choose a v2, v3 or v4."
        )
    # Every image suits `distribute`, so this checks only that the image suits the TPU.
    image = choose_image(accelerator, "distribute", wanted)
    if image.pjrt or not image.has_estimator:
        raise LaunchError(
            f"--script needs Estimator, which --image {image.name} cannot run. "
            "Leave it out to use TensorFlow 2.15 without PJRT."
        )
    return image
