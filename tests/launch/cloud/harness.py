"""Serves the stand-in, and points gcloud at it."""

import ast
import contextlib
import functools
import http.server
import json
import os
import pathlib
import re
import shutil
import subprocess
import sys
import threading

import pytest

from seqsmith.pipeline.cli import entry, startup
from tests.launch.cloud import quick
from tests.launch.cloud.machine import Machine
from tests.launch.cloud.replies import Refusal
from tests.launch.cloud.service import Service

GCLOUD = shutil.which("gcloud")
needs_gcloud = pytest.mark.skipif(GCLOUD is None, reason="gcloud is not installed")

AWKWARD = """it's a "b" $(touch pwned) `id`; é, @ ^"""
MODEL_DIR = f"gs://bucket/runs/{AWKWARD}"
PLACE = ["--name", "job", "--project", "lab", "--zone", "us-central1-b"]
ON_COMPUTE = ["--api", "compute", "--accelerator_type", "v6e-4"]


class _Handler(http.server.BaseHTTPRequestHandler):
    def _respond(self):
        cloud, code = self.server.cloud, 200
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            if self.path == "/quick":
                cwd, *line = ast.literal_eval(body.decode())
                cloud.lines.append(["gcloud", *line])
                cloud.on_line(line)
                reply = quick.answer(cloud, cwd, line)
            else:
                reply = cloud.answer(self.command, self.path, body)
        except Refusal as refusal:
            code, reply = refusal.code, refusal.body
            reply = str(refusal).encode() if self.path == "/quick" else reply
        content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(code)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = _respond

    def log_message(self, *_):
        pass


class Cloud(Service, Machine):
    """The service, with a quick gcloud first on the PATH.

    Attributes:
        lines: The command lines that the quick gcloud has been given.
        on_line: Called with each before it is answered.
        seconds: The launcher's clock, which only its sleeping advances.
        on_sleep: Called after each of its sleeps.
        least_sleep: How long each of them takes at least, which spares a long wait its many polls.
    """

    def __init__(self, folder, address, capsys):
        super().__init__(folder / "buckets", address)
        self.folder, self.bin, self._capsys = folder, folder / "bin", capsys
        self.lines, self.on_line = [], lambda line: None
        self.seconds, self.least_sleep, self.on_sleep = 0, 0, lambda: None
        self.bin.mkdir()
        self.set_up_machine()

    def program(self, name, text):
        (self.bin / name).write_text(text)
        (self.bin / name).chmod(0o755)

    def sleep(self, seconds):
        self.seconds += max(seconds, self.least_sleep)
        self.on_sleep()

    def use_real_gcloud(self, group=None):
        """Sends all commands to the real gcloud, or only those of a group such as `compute`."""
        (self.bin / "gcloud").rename(self.bin / "quick")
        if group:
            real = f'[ "$1" != {group} ] || exec {GCLOUD} "$@"'
            self.program("gcloud", f'#!/bin/sh\n{real}\nexec quick "$@"\n')

    def seqsmith(self, *words):
        """The exit status, stdout and stderr of `seqsmith tpu ...`."""
        self._capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            entry.main(["tpu", *map(str, words)])
        return (stop.value.code, *self._capsys.readouterr())

    def submit(self, *words, accelerator="v3-8"):
        flags = ["--accelerator_type", accelerator, "--model_dir", MODEL_DIR, "--skip_check"]
        return self.seqsmith("submit", *PLACE, *flags, *words)

    def status(self):
        code, out, err = self.seqsmith("status", *PLACE)
        assert code == 0, err
        return json.loads(out)

    def job_file(self, name):
        return self.path(f"{MODEL_DIR}/tpu-job/{name}")

    def report(self, **facts):
        record = json.loads(self.job_file("job.json").read_text())
        self.job_file("job.json").write_text(json.dumps(record | facts))

    def end_job(self, exit_status, **more):
        """Reports as the script does, and leaves the TPU."""
        self.report(exit_status=exit_status, **more)
        self.job_file("log.txt").write_text("the last line\n")

    def metadata(self, machine=None):
        """The metadata of a node or an instance, by default of the one named `job`."""
        found = (machine or self.nodes.get("job") or self.instances["job"])["metadata"]
        return {x["key"]: x["value"] for x in found["items"]} if "items" in found else found


@contextlib.contextmanager
def serving(folder, monkeypatch, capsys):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    address = f"http://127.0.0.1:{server.server_port}/"
    cloud = server.cloud = Cloud(folder, address, capsys)
    cloud.program("gcloud", quick.PROGRAM.format(python=sys.executable, port=server.server_port))
    for name in [name for name in os.environ if name.startswith("CLOUDSDK_")]:
        if not name.startswith("CLOUDSDK_PYTHON"):
            monkeypatch.delenv(name)
    environment = {
        "PATH": f"{cloud.bin}{os.pathsep}{os.environ['PATH']}",
        "XDG_STATE_HOME": str(folder / "state"),
        "NO_GCE_CHECK": "true",
        "no_proxy": "127.0.0.1",
        "CLOUDSDK_CONFIG": str(folder / "gcloud"),
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU": address,
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"{address}compute/v1/",
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDRESOURCEMANAGER": address,
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE": f"{address}storage/v1/",
        "CLOUDSDK_AUTH_DISABLE_CREDENTIALS": "true",
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
        "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
        "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
        "CLOUDSDK_STORAGE_PROCESS_COUNT": "1",
        "CLOUDSDK_STORAGE_THREAD_COUNT": "1",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    # Bundles go into a folder whose name gcloud's dict flags and a shell would both misread.
    (folder / AWKWARD).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder / AWKWARD))
    monkeypatch.setattr("seqsmith.launch.lifecycle.sleep", cloud.sleep)
    monkeypatch.setattr("seqsmith.launch.watcher.sleep", cloud.sleep)
    monkeypatch.setattr("seqsmith.launch.watcher.monotonic", lambda: cloud.seconds)
    monkeypatch.setattr(sys, "path", list(sys.path))
    # The commands run inside the test process, whose logging and TensorFlow are set up already.
    monkeypatch.setattr(startup, "show_our_logs", lambda: None)
    monkeypatch.setattr(startup, "set_up_tensorflow", lambda verbose: None)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield cloud
    finally:
        server.shutdown()
        server.server_close()


@pytest.fixture(name="cloud")
def cloud_fixture(tmp_path, monkeypatch, capsys):
    with serving(tmp_path / "cloud", monkeypatch, capsys) as cloud:
        yield cloud


@pytest.fixture(
    name="use_gcloud",
    params=["quick", pytest.param("real", marks=[needs_gcloud, pytest.mark.exhaustive])],
)
def use_gcloud_fixture(request, cloud):
    """Runs a test twice. In the second run, a call makes `gcloud compute` the real one."""
    return lambda: cloud.use_real_gcloud("compute") if request.param == "real" else None


def refused(result, *phrases):
    code, out, err = result
    assert (code, out) == (2, ""), err
    for phrase in phrases:
        assert phrase in err


@functools.cache
def _installation():
    """gcloud's own Python, and its folder of libraries."""
    fields = "--format=value(basic.python_location,installation.sdk_root)"
    python, root = subprocess.check_output([GCLOUD, "info", fields], text=True).strip().split("\t")
    return python, pathlib.Path(root, "lib")


def defined_by_google(api, version, message, enum):
    """The values of an enum in the client that gcloud generates from an API's definition."""
    folder = _installation()[1] / "googlecloudsdk/generated_clients/apis" / api / version
    text = (folder / f"{api}_{version}_messages.py").read_text()
    text = text.partition(f"\nclass {message}(")[2].partition(f"\n  class {enum}ValueValuesEnum(")[
        2
    ]
    return re.findall(r"(\w+) = \d+", text.split('"""')[2].partition("\n\n")[0])


def parsed_by_gcloud(lines):
    """For each line, the values that gcloud's parser finds in it; None for one that it refuses."""
    python, library = _installation()
    program = [python, "-S", pathlib.Path(__file__).with_name("parse_lines.py"), library]
    return json.loads(subprocess.check_output(program, input=json.dumps(lines), text=True))
