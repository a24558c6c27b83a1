"""Opens the user's own code that --extra_package names."""

import tarfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from seqsmith.launch.errors import LaunchError
from seqsmith.launch.job import NOT_IN_OBJECT_NAMES
from seqsmith.launch.script import MODULES

_ARCHIVES = (".whl", ".tar.gz")


@dataclass(frozen=True)
class Package:
    """One --extra_package: a wheel, a source archive, a .py file, or a folder of modules.

    Attributes:
        files: Maps each name in the job's code folder to its local file.
        archive: The name that pip installs; None for modules that are only copied.
        names: The modules that the package may provide.
        import_from: An entry for `sys.path` that makes it importable here, if there is one.
    """

    files: dict[str, Path]
    archive: str | None
    names: frozenset[str]
    import_from: str | None


def open_package(given: str) -> Package:
    path = Path(given).expanduser().absolute()
    if not path.exists():
        raise LaunchError(f"--extra_package {given} does not exist. Check the path.")
    if path.is_file() and path.name.endswith(_ARCHIVES):
        name = f"packages/{NOT_IN_OBJECT_NAMES.sub('_', path.name)}"
        parts = (part for member in _members(path) for part in PurePosixPath(member).parts)
        names = frozenset(part.partition(".")[0] for part in parts)
        return Package({name: path}, name, names, str(path) if path.suffix == ".whl" else None)
    module = path.name.removesuffix(".py")
    is_project = any((path / name).exists() for name in ("pyproject.toml", "setup.py"))
    if is_project or not module.isidentifier() or not (path.is_dir() or path.suffix == ".py"):
        raise LaunchError(
            f"--extra_package {given} must be a .whl, a .tar.gz, or a .py file or folder that "
            "Python can import. For a project, run `python -m build` and name its wheel."
        )
    files = {}
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        inner = file.relative_to(path.parent)
        if file.is_file() and not any(p.startswith((".", "__pycache__")) for p in inner.parts):
            if NOT_IN_OBJECT_NAMES.search(inner.as_posix()):
                raise LaunchError(f"gcloud cannot copy a file named {file}. Rename it.")
            files[f"{MODULES}/{inner.as_posix()}"] = file
    return Package(files, None, frozenset([module]), str(path.parent))


def _members(path: Path) -> list[str]:
    try:
        if path.suffix == ".whl":
            with zipfile.ZipFile(path) as wheel:
                return wheel.namelist()
        with tarfile.open(path) as archive:
            return archive.getnames()
    except (zipfile.BadZipFile, tarfile.TarError, EOFError):
        raise LaunchError(f"--extra_package {path} is damaged. Build it again.") from None


def require_shipped(task: str | None, packages: Sequence[Package]) -> None:
    """Refuses a `module:Class` task whose module is in none of the packages sent to the TPU."""
    module, colon, _ = (task or "").partition(":")
    top = module.partition(".")[0]
    if colon and top != "seqsmith" and not any(top in package.names for package in packages):
        raise LaunchError(
            f"The TPU will not have the module {top}, which --task names. "
            "Ship its file, folder or wheel with --extra_package."
        )
