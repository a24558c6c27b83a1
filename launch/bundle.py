"""A local folder that mirrors what a job needs in its bucket."""

import dataclasses
import hashlib
from collections.abc import Mapping
from pathlib import Path

from seqsmith.launch import gcloud_arguments
from seqsmith.launch.errors import LaunchError
from seqsmith.launch.job import NOT_IN_OBJECT_NAMES, RECORD, TpuJob, job_file
from seqsmith.launch.script import startup_script

Files = Mapping[str, Path | bytes]
"""From a relative name to a local file, or to the content itself."""

_SCRIPT = "startup.sh"
_BLOCK_BYTES = 1 << 20


def plain_name(name: str) -> str:
    """The name less what gcloud would take as a pattern, or we as the comma between two files."""
    return NOT_IN_OBJECT_NAMES.sub("_", name).replace(",", "_")


def _digest(files: Files) -> str:
    whole = hashlib.sha256()
    for name, content in sorted(files.items()):
        one = hashlib.sha256()
        if isinstance(content, bytes):
            one.update(content)
        else:
            with content.open("rb") as file:
                while block := file.read(_BLOCK_BYTES):
                    one.update(block)
        whole.update(f"{name}\0{one.hexdigest()}".encode())
    return whole.hexdigest()[:20]


class Bundle:
    """Filled with inputs, then sealed with the code. Local files are linked, not copied."""

    def __init__(self, folder: str, model_dir: str) -> None:
        if NOT_IN_OBJECT_NAMES.search(folder):
            raise LaunchError(f"gcloud would read {folder} as a pattern. Set another TMPDIR.")
        self.folder, self._model_dir = Path(folder), model_dir

    def add_inputs(self, files: Files) -> str:
        """The bucket folder that will hold them.

        It is named by their content. So a job that is submitted again, from anywhere, names the
        source that its run started from, and no file of an earlier job is ever mixed in.
        """
        place = f"inputs/{_digest(files)}"
        self._put(place, files)
        return job_file(self._model_dir, place)

    def seal(self, job: TpuJob, code: Files) -> TpuJob:
        """The job with its fingerprint. `code` holds the settings, which name the inputs."""
        fingerprint = _digest({**code, "": repr(job).encode()})
        job = dataclasses.replace(job, fingerprint=fingerprint)
        self._put(job.code, {**code, _SCRIPT: startup_script(job).encode()})
        self._put("", {RECORD: job.record().to_json().encode()})
        return job

    def script_path(self, job: TpuJob) -> Path:
        return self.folder / job.code / _SCRIPT

    def upload_command(self) -> gcloud_arguments.Line:
        return gcloud_arguments.upload(str(self.folder), self._model_dir)

    def create_command(self, job: TpuJob) -> gcloud_arguments.Line:
        return gcloud_arguments.create(job, str(self.script_path(job)))

    def _put(self, place: str, files: Files) -> None:
        for name, content in files.items():
            path = self.folder / place / name
            path.parent.mkdir(parents=True, exist_ok=True)
            # Writing through a link that is already here would change the user's own file.
            path.unlink(missing_ok=True)
            if isinstance(content, bytes):
                path.write_bytes(content)
            else:
                path.symlink_to(content.resolve())
