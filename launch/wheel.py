"""Builds a wheel of the running Seqsmith, however it was installed. No checkout is needed."""

import base64
import hashlib
import importlib.metadata
import importlib.util
import io
import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path

from seqsmith.launch.errors import LaunchError

_PACKAGES = ("data", "launch", "model_fns", "optimizers", "pipeline")
# The extra's clause comes last: after the semicolon, or after the requirement's own marker.
_EXTRA = re.compile(r"""(?:\s*;|\s+and)\s*extra == ["'](\w+)["']$""")
_WHEEL = "Wheel-Version: 1.0\nGenerator: seqsmith\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_FOR_TFDS = ("tensorflow-datasets", "tensorflow-metadata", "importlib-resources")
_FOR_REPORTS = ("jinja2", "matplotlib")


def build_wheel(*, tfds: bool, extras: Collection[str] = ()) -> tuple[str, bytes]:
    """Returns the wheel's file name and content. The same code gives the same bytes.

    The wheel does not require what only `seqsmith report` imports. Nor does it require TensorFlow:
    an image's build may have another name, and pip would then install one without TPU support.

    Args:
        tfds: Whether to require TFDS, which is large and restricts the version of protobuf.
        extras: The extras whose requirements the wheel requires as its own. They keep their
            environment markers, for the TPU's pip to evaluate.
    """
    try:
        installed = importlib.metadata.distribution("seqsmith")
    except importlib.metadata.PackageNotFoundError:
        raise LaunchError("Seqsmith is not installed. Run `pip install .` in its folder.") from None
    stem = f"seqsmith-{installed.version}"
    headers = ["Metadata-Version: 2.1", "Name: seqsmith", f"Version: {installed.version}"]
    headers.append(f"Requires-Python: {installed.metadata['Requires-Python']}")
    omitted = {"tensorflow", *_FOR_REPORTS}
    if not tfds:
        omitted.update(_FOR_TFDS)
    for requirement in installed.requires or ():
        requirement = _EXTRA.sub(lambda x: "" if x[1] in extras else x[0], requirement)
        name = re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-")
        if "extra ==" not in requirement and name not in omitted:
            headers.append(f"Requires-Dist: {requirement}")
    dist_info = {
        "METADATA": "\n".join(headers) + "\n",
        "WHEEL": _WHEEL,
        "entry_points.txt": installed.read_text("entry_points.txt") or "",
    }
    members = dict(_sources())
    members |= {f"{stem}.dist-info/{name}": text.encode() for name, text in dist_info.items()}
    return f"{stem}-py3-none-any.whl", _zip_with_record(members, f"{stem}.dist-info/RECORD")


def _sources() -> Iterator[tuple[str, bytes]]:
    # An editable install lists no files, so the import system is asked where they are.
    for package in _PACKAGES:
        spec = importlib.util.find_spec(f"seqsmith.{package}")
        if spec is None or spec.origin is None:
            raise LaunchError(f"seqsmith.{package} is missing. Install Seqsmith again.")
        folder = Path(spec.origin).parent
        for path in sorted(folder.rglob("*")):
            inner = path.relative_to(folder)
            if path.is_file() and not any(p.startswith((".", "__pycache__")) for p in inner.parts):
                yield f"seqsmith/{package}/{inner.as_posix()}", path.read_bytes()


def _zip_with_record(members: dict[str, bytes], record: str) -> bytes:
    lines = []
    for name, content in members.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        lines.append(f"{name},sha256={digest},{len(content)}\n")
    members = members | {record: f"{''.join(lines)}{record},,\n".encode()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            entry = zipfile.ZipInfo(name)  # A bare name would be stamped with the current time.
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
