"""Checks that the requirements of each TPU recipe resolve together, with `pip install --dry-run`.

    python benchmarks/tpu_requirements.py python3.10

The argument is the images' Python. pip uses the index that it is configured with. A dependency of
TensorFlow that this index lacks is reported, and the rest is resolved without it. The plain release
stands in for an image's own TensorFlow.
"""

import functools
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from seqsmith.launch.accelerators import parse_accelerator
from seqsmith.launch.images import Image, choose_program_image
from seqsmith.launch.recipes import RECIPES
from seqsmith.launch.wheel import build_wheel

NOT_FOUND = re.compile(r"No matching distribution found for ([\w.-]+)==([\w.]+)")


def dry_run(python: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    pip = [python, "-m", "pip", "install", "--dry-run", "--quiet", "--report=-"]
    return subprocess.run([*pip, *arguments], capture_output=True, text=True, check=False)


def pretend_installed(site: Path, name: str, version: str) -> None:
    folder = site / f"{name.replace('-', '_')}-{version}.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


@functools.cache
def resolve(python: str, version: str, own: str | None, others: tuple[str, ...]) -> str:
    """Resolves the most that a job can require: a program's needs, and every format of data."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        subprocess.run([python, "-m", "venv", folder / "env"], check=True)
        inner = str(folder / "env/bin/python")
        subprocess.run([inner, "-m", "pip", "install", "--quiet", "--upgrade", "pip"], check=True)
        (site,) = folder.glob("env/lib/python*/site-packages")
        name, content = build_wheel(tfds=True, extras=["estimator", "parquet", "xlsx"])
        (folder / name).write_bytes(content)
        wanted = [str(folder / name), f"tensorflow=={version}", *others]
        if own:
            pretend_installed(site, "tensorflow", version)  # The job's script does the same.
            wanted.append(own)
        lacking = []
        while (result := dry_run(inner, *wanted)).returncode:
            missing = NOT_FOUND.search(result.stderr)
            if not missing or missing[1].startswith("tensorflow"):
                return f"FAILS: {result.stderr.strip()}"
            lacking.append(f"{missing[1]}=={missing[2]}")
            pretend_installed(site, missing[1], missing[2])
    count = len(json.loads(result.stdout)["install"])
    return f"{count} packages resolve; the index lacks {', '.join(lacking) or 'nothing'}"


def image_of(generation: str, pod: bool, api: str) -> Image:
    accelerator = parse_accelerator(f"{generation}-{32 if pod else 8}")
    return choose_program_image(accelerator, None, api, tf2=True)


if __name__ == "__main__":
    failed = False
    for recipe in RECIPES:
        image = image_of(recipe.generations[0], recipe.pod, recipe.api)
        outcome = resolve(sys.argv[1], image.version, image.own_tensorflow, image.requirements)
        print(f"{'/'.join(recipe.generations)}, {image.name}: {outcome}", flush=True)
        failed |= outcome.startswith("FAILS")
    sys.exit(failed)
