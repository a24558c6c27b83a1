"""Plays the part of the TPU VM, which runs the startup script."""

import fcntl
import os
import subprocess

_PYTHON = """#!/bin/sh
case "$*" in
  *venv*) mkdir -p env/bin && cp "$0" env/bin/python ;;
  *getsitepackages*) echo env ;;
  *" train "* | *" run "*) TRAIN ;;
esac
"""
# Only the pause between two uploads of the log is kept. It ends with the loop that it is in.
_SLEEP = """#!/bin/sh
[ "$1" != 30 ] || while kill -0 $PPID 2>/dev/null; do /bin/sleep 0.2; done
"""


class Machine:
    """The methods of `harness.Cloud` that stand for the VM."""

    def set_up_machine(self):
        self.program("sleep", _SLEEP)

    def fake_training(self, shell_text):
        """Makes the script install nothing, and run `shell_text` in place of the command."""
        self.program("python3", _PYTHON.replace("TRAIN", shell_text))

    def start(self, node=None):
        """Runs a TPU's startup script, as its VM does when it boots. Returns at once."""
        disk = self.folder / "disk"
        disk.mkdir(exist_ok=True)
        script = self.metadata(node)["startup-script"]
        (disk / "startup").write_text(script)
        environment = os.environ | {"TMPDIR": str(disk), "PIP_NO_INDEX": "1"}
        subprocess.run(["bash", disk / "startup"], env=environment, check=True, timeout=60)
        (disk / "startup").unlink()

    def wait(self):
        """Until the detached job is over."""
        for path in self.folder.glob("disk/*/lock"):
            with path.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)

    def boot(self, node=None):
        self.start(node)
        self.wait()
