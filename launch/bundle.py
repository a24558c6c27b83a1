"""A local folder that mirrors what a job needs in its bucket."""

import dataclasses
import hashlib
import io
from collections.abc import Mapping
from pathlib import Path

from seqsmith.launch.apis.select import APIS
from seqsmith.launch.errors import LaunchError
from seqsmith.launch.gcloud_arguments import CommandLine, storage_command
from seqsmith.launch.job import FOLDER, NOT_IN_OBJECT_NAMES, RECORD, Record, TpuJob, job_file
from seqsmith.launch.script import startup_script

Files = Mapping[str, Path | bytes]
"""Maps each relative name to a local file, or to the content itself."""

_SCRIPT = "startup.sh"
_BLOCK_BYTES = 1 << 20


def plain_name(name: str) -> str:
    """Replaces gcloud's wildcards, and the comma that separates two data files, by underscores."""
    return NOT_IN_OBJECT_NAMES.sub("_", name).replace(",", "_")


def _digest(files: Files) -> str:
    whole = hashlib.sha256()
    for name, content in sorted(files.items()):
        one = hashlib.sha256()
        file = io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")
        with file:
            while block := file.read(_BLOCK_BYTES):
                one.update(block)
        whole.update(f"{name}\0{one.hexdigest()}".encode())
    return whole.hexdigest()[:20]


class Bundle:
    """Collects a job's inputs and then its code for upload. Local files are linked, not copied."""

    def __init__(self, folder: str, model_dir: str) -> None:
        if NOT_IN_OBJECT_NAMES.search(folder):
            raise LaunchError(f"gcloud would read {folder} as a pattern. Set another TMPDIR.")
        self.folder = Path(folder)
        self._model_dir = model_dir

    def add_inputs(self, files: Files) -> str:
        """Adds input files, and returns the gs:// folder that will hold them.

        The folder is named by a hash of the files. So a job that is resubmitted from any machine
        names the same warm-start source, and no file of an earlier job is ever mixed in.
        """
        place = f"inputs/{_digest(files)}"
        self._put(place, files)
        return job_file(self._model_dir, place)

    def seal(self, job: TpuJob, code: Files) -> TpuJob:
        """Adds the code, and returns the job with its fingerprint."""
        # The fingerprint covers the inputs too, since the settings in `code` name their hashes.
        fingerprint = _digest({**code, "": repr(job).encode()})
        job = dataclasses.replace(job, fingerprint=fingerprint)
        self._put(job.code, {**code, _SCRIPT: startup_script(job).encode()})
        self.put_record(job.new_record())
        return job

    def put_record(self, record: Record) -> None:
        """Adds the record from which the TPU goes on counting the job's time."""
        self._put("", {RECORD: record.to_json().encode()})

    def script_path(self, job: TpuJob) -> Path:
        return self.folder / job.code / _SCRIPT

    def upload_command(self) -> CommandLine:
        """Returns the command that uploads the folder, except files that the bucket has."""
        flags = ["--recursive", "--checksums-only", "--no-ignore-symlinks"]
        return storage_command("rsync", str(self.folder), f"{self._model_dir}/{FOLDER}", *flags)

    def record_command(self) -> CommandLine:
        """Returns the command that uploads only the record."""
        return storage_command("cp", str(self.folder / RECORD), job_file(self._model_dir, RECORD))

    def create_command(self, job: TpuJob, seconds_used: int = 0) -> CommandLine:
        return APIS[job.api].create(job, str(self.script_path(job)), seconds_used)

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
