"""Which software each TPU gets."""

import pytest

from seqsmith.launch.accelerators import parse_accelerator
from seqsmith.launch.errors import LaunchError
from seqsmith.launch.images import choose_image, choose_program_image
from seqsmith.launch.recipes import RECIPES
from tests.support import ROOT


def image_of(name, wanted=None, api="tpu", runtime=None):
    accelerator = parse_accelerator(name)
    return choose_image(accelerator, accelerator.runtime(runtime), wanted, api)


def table_row(recipe):
    names = [f"{generation}-{32 if recipe.pod else 8}" for generation in recipe.generations]
    (runtime,) = {parse_accelerator(name).runtime(None) for name in names}
    images = [image_of(name, api=recipe.api) for name in names]
    assert {(image.name, image.evidence) for image in images} == {(recipe.image, recipe.evidence)}
    own = images[0].own_tensorflow
    cells = [
        f"{', '.join(recipe.generations)}, {'pod' if recipe.pod else 'one host'}",
        *(f"`{word}`" for word in (recipe.api, recipe.image)),
        f"`{own}`" if own else f"The image's {images[0].version}",
        f"`{runtime}`",
        recipe.evidence or f"**None.** {recipe.caveat}",
    ]
    return f"| {' | '.join(cells)} |"


def test_the_manual_has_the_table_of_the_code():
    text = (ROOT / "docs/tpu-software.md").read_text()
    table = text[text.index("| TPU | `--api` |") :].partition("\n\n")[0]
    assert table.splitlines()[2:] == [table_row(recipe) for recipe in RECIPES]


@pytest.mark.parametrize(
    ("accelerator", "api", "name"),
    [
        ("v5e-4", "tpu", "v2-alpha-tpuv5-lite"),
        ("v5p-8", "tpu", "v2-alpha-tpuv5"),
        ("v6e-1", "tpu", "v2-alpha-tpuv6e"),
        ("v6e-8", "compute", "ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e"),
    ],
)
def test_one_host_of_a_later_tpu_gets_the_recipe_that_keras_tests(accelerator, api, name):
    image = image_of(accelerator, api=api)
    assert (image.name, image.base, image.own_tensorflow) == (name, True, "tensorflow-tpu==2.19.1")
    assert image.environment("job") == {
        "TPU_NAME": "local",
        "PJRT_DEVICE": "TPU",
        "NEXT_PLUGGABLE_DEVICE_USE_C_API": "true",
        "TF_XLA_FLAGS": "--tf_mlir_enable_mlir_bridge=true",
    }


@pytest.mark.parametrize(
    ("accelerator", "name", "own"),
    [
        ("v5e-4", "tpu-vm-tf-2.18.0-pjrt-v5e-and-v6", "2.18.0"),
        ("v5e-16", "tpu-vm-tf-2.18.0-pod-pjrt-v5e-and-v6", "2.18.0"),
        ("v2-8", "tpu-vm-tf-2.18.0-pjrt-v5p-and-below", "2.18.0"),
        ("v6e-16", "tpu-vm-tf-2.19.0-pod-pjrt", "2.19.1"),
        ("v4-8", "tpu-ubuntu2204-base", "2.19.1"),
        ("v5e-4", "tpu-vm-tf-2.16.1-pjrt", None),
        ("v3-8", "tpu-vm-tf-2.15.0-se", None),
    ],
)
def test_real_names_are_accepted_and_a_tensorflow_that_crashes_is_replaced(accelerator, name, own):
    image = image_of(accelerator, name, runtime="distribute")
    assert (image.name, image.own_tensorflow) == (name, own and f"tensorflow-tpu=={own}")


@pytest.mark.parametrize(
    ("accelerator", "name", "api", "message"),
    [
        ("v3-8", "tpu-vm-tf-2.15.1-pod-se", "tpu", "is for pods, and a v3-8 has one host"),
        ("v3-32", "tpu-vm-tf-2.15.1-se", "tpu", "is not for pods"),
        ("v6e-16", "v2-alpha-tpuv6e", "tpu", "is not for pods"),
        ("v6e-8", "tpu-vm-tf-2.15.1-se", "tpu", "lacks PJRT"),
        ("v3-8", "tpu-vm-tf-2.17.0-se", "tpu", "needs --runtime distribute"),
        ("v3-8", "tpu-vm-tf-2.15.1-pjrt", "tpu", "needs --runtime distribute"),
        ("v3-8", "tpu-ubuntu2204-base", "tpu", "needs --runtime distribute"),
        ("v3-8", "tpu-vm-tf-2.14.0", "tpu", "older than 2.15"),
        ("v3-8", "tpu-vm-tf-nightly", "tpu", "is neither"),
        ("v6e-8", "an image", "tpu", "is neither"),
        ("v6e-8", "tpu-vm-tf-2.18.0-pjrt", "compute", "needs an image family"),
        ("v5e-8", None, "compute", "one host of v5p or v6e"),
        ("v6e-16", None, "compute", "one host of v5p or v6e"),
    ],
)
def test_an_image_that_cannot_work_is_refused(accelerator, name, api, message):
    with pytest.raises(LaunchError, match=message):
        image_of(accelerator, name, api)


def test_evidence_holds_only_for_the_image_and_the_tpu_that_were_reported():
    reported = "tpu-vm-tf-2.18.0-pjrt-v5e-and-v6"
    assert image_of("v5e-8", reported).warning is None
    assert "no public report" in image_of("v6e-8", reported).warning
    assert "no public report" in image_of("v5p-8").warning
    assert "second Python process" in image_of("v4-32").warning
    assert image_of("v6e-8").warning is None
    other = image_of("v6e-8", "tpu-vm-tf-2.18.0-pjrt")
    assert other.evidence is None
    assert "no public report" in other.warning
    assert "No recipe is known for a v6e pod" in image_of("v6e-16").warning


def test_a_program_for_tensorflow_2_may_have_a_later_tpu_and_gets_what_run_needs():
    image = choose_program_image(parse_accelerator("v6e-8"), tf2=True)
    assert image.own_tensorflow == "tensorflow-tpu==2.19.1"
    assert image.requirements == ("tensorflow-estimator==2.15.*", "tf-keras==2.19.*")
