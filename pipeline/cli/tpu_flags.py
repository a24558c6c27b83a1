"""The `seqsmith tpu` commands and their flags. Nothing here imports TensorFlow."""

from seqsmith.pipeline.cli.flags import TRAIN_FLAGS, Command, Flag, without

# These commands are for a TPU that does not exist yet, and so has no address.
_TRAIN = without(TRAIN_FLAGS, "tpu", "master")
_ACCELERATOR = {"accelerator_type": Flag("TYPE", "Such as v3-8, v4-8, v5litepod-8 or v6e-8.")}
_TPU = {
    "name": Flag("NAME", "The job, and its TPU."),
    "project": Flag("ID", "Default: gcloud's core/project."),
    "zone": Flag("ZONE", "Default: gcloud's compute/zone."),
}
_JOB = {
    **_TPU,
    "model_dir": Flag("DIR", "For a job whose TPU is gone, if another machine submitted it."),
}
_SUBMIT = {
    **_TPU,
    **_ACCELERATOR,
    "spot": Flag("", "Cheaper capacity, which may be preempted."),
    "queued": Flag("", "Wait in Google's queue until a TPU is free."),
    "image": Flag("NAME", "A tpu-vm-tf-... image. Default: by the accelerator type."),
    "service_account": Flag("EMAIL", "What the TPU runs as. Default: Compute Engine's."),
    "extra_package": Flag(
        "PATH", "Your code: a .py, folder, .whl or .tar.gz. May be repeated.", repeats=True
    ),
    "watch": Flag("", "Stay until the job ends, and recreate a preempted TPU."),
    "max_restarts": Flag("N", "For --watch. Default: 10."),
    "keep": Flag("", "Do not delete the TPU when the job ends."),
    "skip_check": Flag("", "Do not run `tpu check` first."),
    "dry_run": Flag("", "Print the commands and the script, and change nothing in the cloud."),
    **_TRAIN,
}

COMMANDS = {
    "tpu check": Command(
        "Check on this machine that a training job will compile and fit on a TPU.",
        "tpu_check:check",
        {
            **_ACCELERATOR,
            "install_compiler": Flag("", "Install Google's TPU compiler, once. Give it alone."),
            **_TRAIN,
        },
    ),
    "tpu submit": Command(
        "Train on a new Cloud TPU, which is deleted when the job ends.",
        "tpu_submit:submit",
        _SUBMIT,
        ("name", "accelerator_type"),
    ),
    "tpu status": Command(
        "Print a job's state and exit status.", "tpu_jobs:status", _JOB, ("name",), tensorflow=False
    ),
    "tpu logs": Command("Print a job's log.", "tpu_jobs:logs", _JOB, ("name",), tensorflow=False),
    "tpu delete": Command(
        "End a job, and delete its TPU.", "tpu_jobs:delete", _TPU, ("name",), tensorflow=False
    ),
}
