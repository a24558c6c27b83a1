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
    package_data={"seqsmith.launch": ["*.sh"], "seqsmith.pipeline.report": ["*.html"]},
    install_requires=[
        # The cap is the newest minor version that CI has passed, since we use private modules.
        "tensorflow>=2.15.1,<2.23",
        "absl-py",
        "charset-normalizer>=3",
        "huggingface_hub",
        "importlib_resources",  # TFDS needs it, and does not say so.
        "jinja2>=3",
        "matplotlib>=3.6",
        "numpy<2.6",  # TensorFlow 2.22 allows a later one, and then fails to import.
        "pydantic>=2.5",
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
        # Later ones need protobuf 6 without saying so. TensorFlow 2.15 and 2.18 have less.
        "tensorflow-metadata<1.18",
        "tokenizers",
        "tqdm",
    ],
    extras_require={
        "estimator": [
            "tensorflow==2.15.*; python_version < '3.12'",
            "pyarrow<23; python_version < '3.12'",  # A later one needs a NumPy that 2.15 refuses.
            "tensorflow-estimator==2.15.*; python_version >= '3.12'",
            "tf-keras; python_version >= '3.12'",  # Each release requires its own TensorFlow.
        ],
        "gpu": ["tensorflow[and-cuda]; sys_platform == 'linux'"],
        "onnx": [
            # For a later one, pip would replace TensorFlow 2.15, whose protobuf is too old for it.
            "onnx==1.18.*; python_version < '3.12'",
            "onnx>=1.18,!=1.19.0; python_version >= '3.12'",
            "onnxruntime>=1.23",
        ],
        "parquet": ["pyarrow>=13"],
        "xlsx": ["defusedxml", "openpyxl"],
        "test": [
            "build",
            "hypothesis",
            "import-linter",
            "mypy",
            "pytest",
            "pytest-xdist",
            "ruff",
            "types-PyYAML",
        ],
    },
    entry_points={"console_scripts": ["seqsmith = seqsmith.pipeline.cli:main"]},
)
