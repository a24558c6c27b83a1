"""Maps the source folders into the one `seqsmith` namespace."""

from setuptools import find_packages, setup

FOLDERS = ["data", "optimizers", "model_fns", "pipeline", "launch"]

setup(
    name="seqsmith",
    version="0.1.0",
    description="Train and fine-tune Transformers through TPUEstimator, on a CPU or a Cloud TPU",
    license="Apache-2.0",
    python_requires=">=3.10",
    package_dir={f"seqsmith.{folder}": folder for folder in FOLDERS},
    packages=[
        f"seqsmith.{package}"
        for package in find_packages(include=FOLDERS + [f"{folder}.*" for folder in FOLDERS])
    ],
    install_requires=[
        "tensorflow>=2.15.1",
        "absl-py",
        "huggingface_hub",
        "importlib_resources",  # TFDS needs it, and does not say so.
        "pyyaml",
        "regex",
        "rouge-score",
        "sacrebleu>=2",
        "safetensors",
        "scikit-learn",
        "scipy",
        "sentencepiece>=0.2",
        "tensorboard",
        "tensorflow-datasets",
        "tokenizers",
        "tqdm",
    ],
    extras_require={
        # Later tensorflow-metadata and pyarrow need a protobuf and a NumPy that 2.15 refuses.
        "estimator": ["tensorflow==2.15.*", "tensorflow-metadata==1.17.1", "pyarrow<23"],
        "parquet": ["pyarrow>=13"],
        "xlsx": ["defusedxml", "openpyxl"],
        "test": ["build", "hypothesis", "mypy", "pytest", "pytest-xdist", "ruff", "types-PyYAML"],
    },
    entry_points={"console_scripts": ["seqsmith = seqsmith.pipeline.cli:main"]},
)
