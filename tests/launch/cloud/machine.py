"""Plays the part of the TPU VM, which runs the startup script."""

import contextlib
import fcntl
import os
import pathlib
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import time

_FAKE_PYTHON = """#!/bin/sh
case "$*" in
  *" train "* | *" run "*) {train} ;;
  *venv*) rm -rf env && mkdir -p env/bin && cp "$0" env/bin/python && {venv} ;;
  *getsitepackages*) echo env ;;
  *distributions*) echo tensorflow==2.15.1 ;;
  *get_library_path*) echo "$PWD/env/libtpu.so" ;;
  *"pip install"*) {install} ;;
  *first_minute*) {check} ;;
esac
"""
# A new environment sees the tests' own packages, in place of those that pip would download.
_REAL_PYTHON = """#!/bin/sh
[ "$1 $2" = "-m venv" ] || exec "{python}" "$@"
"{python}" "$@" --without-pip && cp "{folder}/stand_in.pth" env/lib/python*/site-packages
"""
# Only the pause between two uploads of the log is kept. It ends with the loop that it is in.
_SLEEP = """#!/bin/sh
[ "$1" != 30 ] || while kill -0 $PPID 2>/dev/null; do /bin/sleep 0.2; done
"""
# Notes the process that times the present stage, and the seconds that it allows.
_TIMEOUT = """#!/bin/sh
[ "$2" != tail ] || echo $$ $1 >"{note}"
exec {timeout} "$@"
"""
_LIBTPU = "def get_library_path():\n    return __path__[0] + '/libtpu.so'\n"


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.05)


class Machine:
    """The methods of `harness.Cloud` that stand for the VM."""

    def set_up_machine(self):
        self.disk, self._timer, self._variables = self.folder / "disk", self.folder / "timer", {}
        self.program("sleep", _SLEEP)
        self.program("timeout", _TIMEOUT.format(note=self._timer, timeout=shutil.which("timeout")))
        self.program("apt-get", '#!/bin/sh\necho "apt-get $*"\n')

    def fake_training(self, shell_text, *, venv="true", install="true", check="true"):
        """Makes the script run these shell commands in place of those of Python."""
        text = _FAKE_PYTHON.format(train=shell_text, venv=venv, install=install, check=check)
        self.program("python3", text)

    def real_python(self, *, devices, tensorflow_tpu=None):
        """Makes the script run Python and pip, with CPU devices for a TPU."""
        folder = self.folder / "packages"
        files = {
            "libtpu/__init__.py": _LIBTPU,
            "libtpu/libtpu.so": "",
            "stand_in_tpu.py": pathlib.Path(__file__).with_name("stand_in_tpu.py").read_text(),
            "stand_in.pth": f"{folder}\n{sysconfig.get_path('purelib')}\nimport stand_in_tpu\n",
        }
        if tensorflow_tpu:
            described = f"Metadata-Version: 2.1\nName: tensorflow-tpu\nVersion: {tensorflow_tpu}\n"
            files[f"tensorflow_tpu-{tensorflow_tpu}.dist-info/METADATA"] = described
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        self.program("python3", _REAL_PYTHON.format(python=sys.executable, folder=folder))
        self._variables = {"STAND_IN_DEVICES": str(devices), "STAND_IN_BUCKETS": f"{self.root}/"}

    def start(self, node=None):
        """Runs a TPU's startup script, as its VM does when it boots. Returns at once."""
        (self.disk / "home").mkdir(parents=True, exist_ok=True)
        # pip would fetch this page even with no index.
        script = re.sub(r" --find-links=[^\s)]+", "", self.metadata(node)["startup-script"])
        assert "https:" not in script
        (self.disk / "startup").write_text(script)
        environment = os.environ | self._variables | {"PIP_NO_INDEX": "1", "PYTHONPATH": ""}
        environment |= {"TMPDIR": str(self.disk), "HOME": str(self.disk / "home")}
        subprocess.run(["bash", self.disk / "startup"], env=environment, check=True, timeout=60)
        (self.disk / "startup").unlink()

    def wait(self):
        """Until the detached job is over."""
        for path in self.disk.glob("*/lock"):
            with path.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)

    def boot(self, node=None):
        self.start(node)
        self.wait()

    def local_log(self):
        return "".join(path.read_text(errors="replace") for path in self.disk.glob("*/log.txt"))

    def _processes(self):
        """The job's processes, which are those that work on its disk."""
        found = []
        for entry in pathlib.Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (entry / "cwd").readlink().is_relative_to(self.disk):
                    found.append(int(entry.name))
        return found

    def signal_all(self, number):
        for process in sorted(self._processes()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, number)

    def cut_power(self, *, lose_disk):
        wait_until(lambda: self.signal_all(signal.SIGKILL) or not self._processes())
        if lose_disk:
            shutil.rmtree(self.disk)

    def run_out_the_clock(self):
        """Makes the present wait of the script end as if its time had passed. Returns that time."""

        def is_timing():
            words = self._timer.read_text().split()
            # `timeout` takes the signal for its own alarm, once it has started its command.
            return (
                words
                and subprocess.run(["pgrep", "-xP", words[0], "tail"], check=False).returncode == 0
            )

        wait_until(is_timing)
        process, seconds = map(int, self._timer.read_text().split())
        os.kill(process, signal.SIGALRM)
        return seconds
