"""The script that a TPU VM runs when it boots: install, train, report, delete itself.

It is the VM's startup script, so no SSH connection is needed, and a VM that reboots resumes the
job by itself. The user's text enters the script only through `shlex.quote`.
"""

import shlex
import string

from seqsmith.launch.gcloud_arguments import NODE, QUEUE, delete, describe_tpu, storage_command
from seqsmith.launch.job import LABEL, LOG, RECORD, TpuJob, job_file

# These are in the job's code folder.
SETTINGS, MODULES, PROGRAM = "settings.yaml", "modules", "program"


class _Template(string.Template):
    delimiter = "%%"  # The shell needs the dollar sign.


_SCRIPT = _Template(r"""#!/bin/bash
# Runs one Seqsmith job, records how it ended, and deletes the TPU.
set -u
export PATH="$PATH:/snap/bin" HOME="${HOME:-/root}"
hosts=%%hosts spot=%%spot keep=%%keep
work="${TMPDIR:-/var/tmp}/seqsmith-%%fingerprint"

# Every host of a pod runs this script, and the first one drives the others.
if ((hosts > 1)) && [[ $(hostname) =~ -w-[1-9][0-9]*($|\.) ]]; then exit 0; fi

# The job gets a session of its own, so that it outlives whatever started it.
if [[ ${1:-} != detached ]]; then
  mkdir -p "$work" && cp "$0" "$work/job.new" && mv "$work/job.new" "$work/job.sh" || exit
  exec 9>"$work/lock"
  flock --nonblock 9 || exit 0
  setsid bash "$work/job.sh" detached </dev/null >/dev/null 2>&1 &
  exit 0
fi
cd "$work" || exit

say() { echo "[$(date -u '+%F %T') UTC] $*"; }

retry() {
  local pause
  for pause in 5 15 45 120; do
    "$@" && return
    sleep "$pause"
  done
  "$@"
}

# Uploads take turns, or a slow one could replace a later one.
send_log() {
  (flock 8 && cp log.txt sent.txt && %%send_log) 8>send.lock >/dev/null 2>&1
}

# Installs into a virtual environment that sees the image's packages. The image's TensorFlow is
# built for the TPU, so it is pinned: pip keeps it, and adds only versions compatible with it.
install() {
  local site tensorflow packages=(%%packages)
  local pip=(timeout 1800 env/bin/python -m pip install --quiet --disable-pip-version-check)
  mkdir -p code && retry %%download &&
    mkdir -p code/%%modules &&
    python3 -m venv --clear --without-pip env &&
    site=$(env/bin/python -c 'import site; print(site.getsitepackages()[0])') &&
    python3 -c 'import sys; print(*(p for p in sys.path if p.endswith("-packages")), sep="\n")' \
      >"$site/image.pth" &&
    tensorflow=$(python3 -c 'import importlib.metadata as m
names = {d.name.replace("_", "-"): d.version for d in m.distributions() if d.name}
name = next(n for n in ("tensorflow-tpu", "tensorflow", "tf-nightly") if n in names)
print(f"{name}=={names[name]}")') &&
    "${pip[@]}" --no-deps --ignore-installed "${packages[0]}" &&
    retry "${pip[@]}" "$tensorflow" "${packages[@]}"
}

train() {
  if ((hosts > 1)) && [[ ! $(hostname) =~ -w-0($|\.) ]]; then
    say "The name $(hostname) does not tell which host of the pod this is."
    return 1
  fi
  say "Installing."
  install || return
  say "Training."
  PYTHONPATH="$work/code/%%modules" PYTHONUNBUFFERED=1 %%train
}

# Training can fail on a lost host a moment before this one is told of the preemption.
was_preempted() {
  ((spot)) && sleep 45 &&
    [[ $(%%state) =~ ^(PREEMPTED|TERMINATED|STOPPING|DELETING)$ ]]
}

delete_tpu() {
  local label
  label=$(%%label) || return
  if [[ $label != %%fingerprint ]]; then
    say "The TPU of this name is not this job's, so it stays."
    return
  fi
  %%delete
}

# A machine that shuts down has not ended the job, so no exit status is recorded.
interrupted() {
  say "Interrupted."
  kill "${sender:-}" 2>/dev/null
  send_log
  exit 143
}

[[ -e log.txt ]] || %%fetch_log
exec >>log.txt 2>&1
trap interrupted TERM

if [[ ! -s exit_status ]]; then
  while sleep 30; do send_log; done 9>&- &
  sender=$!
  train
  status=$?
  if ((status)) && was_preempted; then interrupted; fi
  kill "$sender"
  say "The job ended with exit status $status."
  echo "$status" >exit_status
fi
printf '%s%d}\n' %%record_start "$(<exit_status)" >job.json
retry send_log
retry %%send_record
if ! ((keep)) && ! retry delete_tpu; then
  say "The TPU could not delete itself, and costs money until you run: seqsmith tpu delete %%flags"
  send_log
fi
""")


def _command(job: TpuJob) -> list[str]:
    if job.program:
        return ["run", *job.program]
    task = [f"--task={job.task}"] if job.task else []
    return ["train", f"--config=code/{SETTINGS}", *task]


def startup_script(job: TpuJob) -> str:
    log = job_file(job.model_dir, LOG)
    code = job_file(job.model_dir, job.code)
    train = ["env", *(f"{key}={value}" for key, value in job.environment.items())]
    train += ["env/bin/python", "-m", "seqsmith.pipeline", *_command(job)]
    lines = {
        "train": train,
        "packages": [f"./code/{package}" for package in job.packages],
        "download": storage_command("rsync", code, "code", "--recursive"),
        "fetch_log": storage_command("cp", log, "log.txt"),
        "send_log": storage_command("cp", "sent.txt", log),
        "send_record": storage_command("cp", "job.json", job_file(job.model_dir, RECORD)),
        "state": describe_tpu(NODE, job.tpu, "state"),
        "label": describe_tpu(NODE, job.tpu, f"labels.{LABEL}"),
        "record_start": [job.record_json().removesuffix("null}")],
    }
    # An image's gcloud may be too old for queued resources. The TPU itself is what costs money.
    kinds = [QUEUE, NODE] if job.queued else [NODE]
    deletions = (shlex.join(delete(kind, job.tpu, wait=False)) for kind in kinds)
    return _SCRIPT.substitute(
        {name: shlex.join(line) for name, line in lines.items()},
        delete=" ||\n    ".join(deletions),
        hosts=job.accelerator.hosts,
        spot=int(job.spot),
        keep=int(job.keep),
        fingerprint=job.fingerprint,
        modules=MODULES,
        flags=job.tpu.flags,
    )
