"""Works out from an image's name how a job gets its TensorFlow, and whether that suits the TPU."""

import dataclasses
import re
from dataclasses import dataclass

from seqsmith.launch.accelerators import WITH_STREAM_EXECUTOR, Accelerator
from seqsmith.launch.errors import LaunchError
from seqsmith.launch.recipes import find_recipe

_NAME = re.compile(r"[a-z][a-z0-9.-]*")
_WITH_TENSORFLOW = re.compile(r"tpu-vm-tf-(\d+)\.(\d+)\.(\d+)(-pod)?(?:-(se|pjrt))?(-[a-z0-9-]+)?")
_BEST_ATTESTED = (2, 19, 1)
# From this version on, the image's own TensorFlow is reported to crash when it is imported.
_FIRST_TO_CRASH = (2, 17)
# TensorFlow needs these to find a pod's hosts from the TPU's name.
_FOR_PODS = ("google-api-python-client", "oauth2client")


@dataclass(frozen=True, kw_only=True)
class Image:
    """A TPU VM's image, and what a job installs on it.

    Attributes:
        name: A runtime version of the Cloud TPU API, or an image family of Compute Engine.
        tensorflow: The version of TensorFlow that the job runs on.
        base: Whether the image lacks TensorFlow. The job then sees none of the image's packages.
        requirements: What pip installs besides TensorFlow, Seqsmith and the user's packages.
        evidence: A public report of this software on this TPU, if one is known.
        warning: What to tell the user if there is none.
    """

    name: str
    tensorflow: tuple[int, ...]
    base: bool
    pod: bool
    pjrt: bool
    requirements: tuple[str, ...] = ()
    evidence: str | None = None
    warning: str | None = None

    @property
    def has_estimator(self) -> bool:
        return self.tensorflow < (2, 16)

    @property
    def version(self) -> str:
        return ".".join(map(str, self.tensorflow))

    @property
    def own_tensorflow(self) -> str | None:
        """Returns the requirement that brings TensorFlow, or None if the image's is kept."""
        return f"tensorflow-tpu=={self.version}" if self.tensorflow >= _FIRST_TO_CRASH else None

    @property
    def loads_plugin(self) -> bool:
        """Returns whether the job's own process loads libtpu, as a PJRT plugin."""
        return self.pjrt and not self.pod

    def environment(self, tpu_name: str) -> dict[str, str]:
        """Returns the job's variables. The script adds the path of a libtpu that pip installs."""
        if self.pod:
            # A server on each host holds the chips, and the training process only directs them.
            return {"TPU_NAME": tpu_name, "TPU_LOAD_LIBRARY": "0"}
        variables = {"TPU_NAME": "local"}
        if self.loads_plugin:
            variables["NEXT_PLUGGABLE_DEVICE_USE_C_API"] = "true"
            if self.own_tensorflow:
                variables["PJRT_DEVICE"] = "TPU"
                variables["TF_XLA_FLAGS"] = "--tf_mlir_enable_mlir_bridge=true"
            else:
                variables["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"] = "/lib/libtpu.so"
        return variables


def _parse(name: str) -> Image | None:
    if not name.startswith("tpu-vm-tf-"):
        base = Image(name=name, tensorflow=_BEST_ATTESTED, base=True, pod=False, pjrt=True)
        return base if _NAME.fullmatch(name) else None
    parts = _WITH_TENSORFLOW.fullmatch(name)
    if parts is None:
        return None
    tensorflow, pod = tuple(map(int, parts.group(1, 2, 3))), bool(parts[4])
    return Image(
        name=name,
        # There is an image of 2.19.0, but no such release of tensorflow-tpu.
        tensorflow=(2, 19, 1) if tensorflow == (2, 19, 0) else tensorflow,
        base=False,
        pod=pod,
        pjrt=parts[5] == "pjrt",
        requirements=_FOR_PODS if pod else (),
    )


def choose_image(
    accelerator: Accelerator, runtime: str, wanted: str | None = None, api: str = "tpu"
) -> Image:
    """Returns the image named `wanted`, or the default. Refuses an image that cannot work."""
    recipe = find_recipe(accelerator, api)
    name = wanted or recipe.image

    def refusal(reason: str) -> LaunchError:
        return LaunchError(f"--image {name} {reason}. Leave it out to use {recipe.image}.")

    image = _parse(name)
    if image is None:
        raise refusal("is neither a base image's name nor tpu-vm-tf-X.Y.Z[-pod][-se|-pjrt][-...]")
    if api == "compute" and not image.base:
        raise refusal("belongs to the Cloud TPU API, and --api compute needs an image family")
    if image.tensorflow < (2, 15):
        raise refusal("has a TensorFlow older than 2.15")
    if recipe.pod and not image.pod:
        raise refusal(f"is not for pods, and a {accelerator.name} has {accelerator.hosts} hosts")
    if image.pod and not recipe.pod:
        raise refusal(f"is for pods, and a {accelerator.name} has one host")
    if not (accelerator.generation in WITH_STREAM_EXECUTOR or image.pjrt):
        raise refusal(f"lacks PJRT, which {accelerator.generation} needs")
    if runtime == "estimator" and (image.pjrt or not image.has_estimator):
        raise refusal("needs --runtime distribute: on a TPU, Estimator needs 2.15 without PJRT")

    is_default = name == recipe.image
    if evidence := recipe.evidence if is_default else recipe.other_images.get(name):
        return dataclasses.replace(image, evidence=evidence)
    warning = (
        f"Seqsmith knows of no public report that TensorFlow {image.version} works on a "
        f"{accelerator.name} with {name}. {recipe.caveat if is_default else ''}"
    )
    return dataclasses.replace(image, warning=warning.strip())


def choose_program_image(
    accelerator: Accelerator, wanted: str | None = None, api: str = "tpu", *, tf2: bool = False
) -> Image:
    """Returns the image for a user's own program.

    A program for TensorFlow 1 reaches a TPU only through Estimator. One for TensorFlow 2 may use
    `TPUStrategy`, and so may have any image.
    """
    if not tf2 and accelerator.generation not in WITH_STREAM_EXECUTOR:
        raise LaunchError(
            f"--script needs Estimator, and {accelerator.generation} has only PJRT, on which "
            "TPUEstimator is not known to run. Choose a v2, v3 or v4, or add --tf2 if the program "
            "uses TPUStrategy."
        )
    # Every image suits `distribute`, so this checks only that the image suits the TPU.
    image = choose_image(accelerator, "distribute", wanted, api)
    if not tf2 and (image.pjrt or not image.has_estimator):
        raise LaunchError(
            f"--script needs Estimator, which --image {image.name} cannot run. "
            "Leave it out to use TensorFlow 2.15 without PJRT."
        )
    if image.has_estimator:
        return image
    # `seqsmith run` gives every program the Estimator and the Keras that TensorFlow 2.15 had.
    major, minor, _ = image.tensorflow
    dropped = ("tensorflow-estimator==2.15.*", f"tf-keras=={major}.{minor}.*")
    return dataclasses.replace(image, requirements=(*image.requirements, *dropped))
