"""Declares the `tpu` commands and their flags. Nothing here imports TensorFlow."""

from seqsmith.pipeline.cli.command import Command
from seqsmith.pipeline.config.flags import TRAIN_FLAGS, Flag, without

# `tpu check` and `tpu submit` are for a TPU that does not exist yet, and so has no address.
_TPU_TRAIN = without(TRAIN_FLAGS, "tpu", "master")
_ACCELERATOR = {"accelerator_type": Flag("TYPE", "Such as v3-8, v4-8, v5litepod-8 or v6e-8.")}
_TPU = {
    "name": Flag("NAME", "The name of the job and of its TPU."),
    "project": Flag("ID", "Default: gcloud's core/project."),
    "zone": Flag("ZONE", "Default: gcloud's compute/zone."),
}
_JOB = {
    **_TPU,
    "model_dir": Flag("DIR", "Needed if the TPU is gone and another machine submitted the job."),
}
_SUBMIT = {
    **_TPU,
    **_ACCELERATOR,
    "smoke": Flag("", "Only try ten steps, a save, an evaluation and a resume."),
    "max_hours": Flag("X", "Save and delete the TPU after this long, counted over all restarts."),
    "api": Flag("NAME", "tpu (the default), or compute: Compute Engine, for one v5p or v6e host."),
    "spot": Flag("", "Use cheaper capacity, which may be preempted."),
    "queued": Flag("", "Wait in Google's queue until a TPU is free."),
    "max_queue_hours": Flag("X", "How long --queued may wait. Default: 168."),
    "reserved": Flag("", "Use the project's reserved capacity, with --api tpu."),
    "reservation": Flag("NAME", "The reservation to use, with --api compute."),
    "network": Flag("NAME", "The VPC network that the TPU joins. Default: default."),
    "subnetwork": Flag("NAME", "The subnetwork that the TPU joins."),
    "internal_ips": Flag("", "Give the TPU no external address."),
    "image": Flag("NAME", "The image that the TPU boots. Default: chosen for the TPU's type."),
    "service_account": Flag("EMAIL", "The account that the TPU uses. Default: Compute Engine's."),
    "extra_package": Flag(
        "PATH", "Your code: a .py, folder, .whl or .tar.gz. May be repeated.", repeats=True
    ),
    # Its value is a list, since the program's arguments are added to it.
    "script": Flag(
        "FILE", "Run this program as `seqsmith run` does. Put its arguments after --.", repeats=True
    ),
    "tf2": Flag("", "The script was written for TensorFlow 2.0 to 2.15."),
    "watch": Flag("", "Wait until the job ends, and recreate a preempted TPU."),
    "max_restarts": Flag("N", "How often --watch may restart the job. Default: 10."),
    "keep": Flag("", "Do not delete the TPU when the job ends."),
    "skip_check": Flag("", "Do not run `tpu check` first, or `run --check` for --script."),
    "dry_run": Flag("", "Print the commands and the script, and change nothing in the cloud."),
    **_TPU_TRAIN,
}

TPU_COMMANDS = {
    "tpu check": Command(
        "Check on this machine that a training job will compile and fit on a TPU.",
        "tpu_launch:check",
        {
            **_ACCELERATOR,
            "install_compiler": Flag("", "Install Google's TPU compiler, once. Give it alone."),
            **_TPU_TRAIN,
        },
    ),
    "tpu submit": Command(
        "Train, or run your program, on a new Cloud TPU, which is deleted when the job ends.",
        "tpu_launch:submit",
        _SUBMIT,
        ("name", "accelerator_type"),
        takes_rest="script",
    ),
    "tpu status": Command(
        "Print a job's state and stage, and the cause of its failure.",
        "tpu_jobs:status",
        _JOB,
        ("name",),
        tensorflow=False,
    ),
    "tpu logs": Command("Print a job's log.", "tpu_jobs:logs", _JOB, ("name",), tensorflow=False),
    "tpu list": Command(
        "Print every TPU and queued resource that Seqsmith created in a project, with its age.",
        "tpu_jobs:list_all",
        {"project": _TPU["project"]},
        tensorflow=False,
    ),
    "tpu delete": Command(
        "End a job, and delete its TPU.", "tpu_jobs:delete", _TPU, ("name",), tensorflow=False
    ),
}
