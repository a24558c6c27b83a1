"""Lists the software that each kind of TPU gets, with the public evidence that it works.

docs/tpu-software.md holds the same table, and a test keeps the two equal.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from seqsmith.launch.accelerators import Accelerator
from seqsmith.launch.errors import LaunchError

_KERAS_TESTS = (
    "[KerasRS](https://github.com/keras-team/keras-rs) (`.github/workflows/tpu_tests.yml`) tests "
    "this TensorFlow on one v6e chip, in a container and not on this image."
)
_KERAS_TUTORIAL = (
    "[A Keras tutorial](https://github.com/keras-team/keras-io) (`distributed_embedding_tf.py`) "
    "installs this TensorFlow and says that it needs a v5p or v6e, but reports no run on a v5p."
)
_V5E_REPORT = (
    "[One user](https://github.com/Prz00124/tpu-vm-examples-2025) ran a small computation on a "
    "v5litepod-16 in July 2025, after reinstalling this TensorFlow on every host."
)
_V5E_HOST_IMAGE = "tpu-vm-tf-2.18.0-pjrt-v5e-and-v6"
_V5E_HOST_REPORT = (
    "[One user](https://github.com/Prz00124/tpu-vm-examples-2025) reports that "
    f"`--image {_V5E_HOST_IMAGE}` works on a v5litepod-8, after reinstalling TensorFlow."
)
_EARLY_POD_CAVEAT = (
    "Google's tests name the image. One user, who ran it on a v4-8, reports that a second Python "
    "process cannot use the TPU until `tpu-runtime.service` is restarted. So `--smoke` may fail "
    "at `resume` although training works."
)
_COMPUTE_FAMILY = "ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e"
_EARLY = ("v2", "v3", "v4")


@dataclass(frozen=True)
class Recipe:
    """The default software of some TPUs.

    Attributes:
        api: "tpu" for the Cloud TPU API, and "compute" for Compute Engine.
        image: A runtime version of the Cloud TPU API, or an image family of Compute Engine.
        evidence: A sentence of Markdown on who has run it, or None if no report was found.
        caveat: What is known against it, or in its place.
        other_images: The evidence for each image that is not the default, but is known to work.
    """

    generations: tuple[str, ...]
    pod: bool
    api: str
    image: str
    evidence: str | None
    caveat: str = ""
    other_images: Mapping[str, str] = field(default_factory=dict)


RECIPES = (
    Recipe(_EARLY, False, "tpu", "tpu-vm-tf-2.15.1-se", None, "Google has listed the image."),
    Recipe(_EARLY, True, "tpu", "tpu-vm-tf-2.15.0-pod-se", None, _EARLY_POD_CAVEAT),
    Recipe(
        ("v5e",),
        False,
        "tpu",
        "v2-alpha-tpuv5-lite",
        None,
        f"It is the recipe of v6e. {_V5E_HOST_REPORT}",
        {_V5E_HOST_IMAGE: _V5E_HOST_REPORT},
    ),
    Recipe(("v5e",), True, "tpu", "tpu-vm-tf-2.18.0-pod-pjrt-v5e-and-v6", _V5E_REPORT),
    Recipe(("v5p",), False, "tpu", "v2-alpha-tpuv5", None, _KERAS_TUTORIAL),
    Recipe(("v5p",), False, "compute", _COMPUTE_FAMILY, None, _KERAS_TUTORIAL),
    Recipe(
        ("v5p",), True, "tpu", "tpu-vm-tf-2.18.0-pod-pjrt", None, "It is the recipe of a v5e pod."
    ),
    Recipe(("v6e",), False, "tpu", "v2-alpha-tpuv6e", _KERAS_TESTS),
    Recipe(("v6e",), False, "compute", _COMPUTE_FAMILY, _KERAS_TESTS),
    Recipe(
        ("v6e",),
        True,
        "tpu",
        "tpu-vm-tf-2.18.0-pod-pjrt-v5e-and-v6",
        None,
        "No recipe is known for a v6e pod, and the one reported attempt failed.",
    ),
)


def find_recipe(accelerator: Accelerator, api: str) -> Recipe:
    for recipe in RECIPES:
        suits = accelerator.generation in recipe.generations
        if suits and recipe.pod == (accelerator.hosts > 1) and recipe.api == api:
            return recipe
    raise LaunchError(
        f"--api {api} is for one host of v5p or v6e. Leave it out for a {accelerator.name}."
    )
