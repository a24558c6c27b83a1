"""Makes the requests to the Hugging Face hub, and explains their failures.

huggingface_hub is imported late, because it is slow to import and local checkpoints do not need it.
"""

import contextlib
import fnmatch
import logging
import os
import pathlib
from collections.abc import Iterator, Sequence

from seqsmith.data import files, notes
from seqsmith.data.errors import InputError

log = logging.getLogger(__name__)

_CONVERTER = "SFconvertbot"
"""The hub's own account, which opens pull requests that add safetensors to a repository."""
_PICKLES = "pytorch_model*.bin"
_TRUE = ("1", "ON", "YES", "TRUE")
_CACHE_VARIABLES = ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME", "HOME")


class HubUnreachable(InputError):
    """A model could not be fetched, and is not in the cache."""


def fetch(repository: str, revision: str | None, patterns: Sequence[str]) -> str:
    """Returns the cached folder with the files that match. Its name is the revision's commit."""
    if os.environ.get("HF_HUB_OFFLINE", "").upper() not in _TRUE:
        return _download(repository, revision, patterns)
    # Offline, the library only looks in its cache, and is not worth importing to do so again.
    places = [os.environ.get(name) for name in _CACHE_VARIABLES]
    question = ["hub folder", repository, revision, list(patterns), places]
    with contextlib.suppress(KeyError, OSError):
        folder, names = notes.recall(question)
        if files.list_names(folder) == names and _is_current(folder, revision or "main"):
            return folder
    folder = _download(repository, revision, patterns)
    notes.note(question, [folder, files.list_names(folder)])
    return folder


def _is_current(folder: str, revision: str) -> bool:
    """Returns whether the hub's cache still takes the revision for the commit in this folder."""
    snapshots, commit = os.path.split(folder)
    reference = pathlib.Path(snapshots).parent / "refs" / revision
    return revision == commit or reference.read_text() == commit


def _download(repository: str, revision: str | None, patterns: Sequence[str]) -> str:
    import huggingface_hub

    with _explained(repository, revision):
        return huggingface_hub.snapshot_download(
            repository, revision=revision, allow_patterns=list(patterns)
        )


def converted_commit(repository: str, commit: str, companions: Sequence[str]) -> str:
    """Returns the commit in which the hub has converted this commit's weights to safetensors.

    The answer is remembered, so that the model opens offline too. `companions` are patterns for
    the other files that are read, which must be the same in both commits.
    """
    note = os.path.join(files.cache_root(), "pull_requests", commit)
    if not os.path.exists(note):
        with _explained(repository, commit):
            converted = _find_conversion(repository, commit, [_PICKLES, *companions])
        os.makedirs(os.path.dirname(note), exist_ok=True)
        files.write_atomically(note, converted)
    converted = files.read_bytes(note).decode()
    log.info(
        "hf:%s has no safetensors, so the hub's conversion of its weights is used: hf:%s@%s.",
        *(repository, repository, converted),
    )
    return converted


def _find_conversion(repository: str, commit: str, unchanged: Sequence[str]) -> str:
    import huggingface_hub

    api = huggingface_hub.HfApi()
    original = _blob_ids(repository, commit)
    outdated = None
    requests = api.get_repo_discussions(
        repository, author=_CONVERTER, discussion_type="pull_request", discussion_status="open"
    )
    # Anyone may open a pull request with any title and any weights, so only the author counts.
    for request in (r for r in requests if r.author == _CONVERTER and r.is_pull_request):
        head = str(api.model_info(repository, revision=request.git_reference).sha)
        proposed = _blob_ids(repository, head)
        if not fnmatch.filter(proposed, "model*.safetensors"):
            continue
        added = set(fnmatch.filter(proposed, "model*.safetensors*"))
        names = {n for p in unchanged for n in fnmatch.filter({*original, *proposed}, p)} - added
        if all(original.get(name) == proposed.get(name) for name in names):
            return head
        outdated = outdated or request.git_reference
    earlier = f" An earlier version was converted: hf:{repository}@{outdated}." if outdated else ""
    raise InputError(
        f"hf:{repository} has no .safetensors file, and {_CONVERTER} has no pull request that adds "
        "one for these weights. Pickled weights can run code, so they are not read. Have the hub "
        "convert them at https://huggingface.co/spaces/safetensors/convert, or save the model "
        f"again with transformers' save_pretrained.{earlier}"
    )


def _blob_ids(repository: str, commit: str) -> dict[str, str | None]:
    """Returns the digest of each file's content, by its path."""
    import huggingface_hub

    tree = huggingface_hub.HfApi().list_repo_tree(repository, revision=commit, recursive=True)
    return {entry.path: getattr(entry, "blob_id", None) for entry in tree}


@contextlib.contextmanager
def _explained(repository: str, revision: str | None) -> Iterator[None]:
    from huggingface_hub import errors

    failure = f"Cannot fetch hf:{repository}"
    login = "log in with `hf auth login` or set HF_TOKEN"
    try:
        yield
    except InputError:
        raise
    except errors.GatedRepoError:
        raise HubUnreachable(
            f"{failure}: the model is gated. Accept its terms at "
            f"https://huggingface.co/{repository}, and {login}."
        ) from None
    except errors.RepositoryNotFoundError:
        raise HubUnreachable(
            f"{failure}: the hub has no such model, or it is private. Check the name, or {login}."
        ) from None
    except errors.RevisionNotFoundError:
        raise HubUnreachable(
            f"{failure}: it has no revision {revision}. Name a branch, a tag, a commit or "
            "refs/pr/NUMBER."
        ) from None
    except Exception as error:  # The others come from several HTTP libraries, by version.
        # The first line often holds only a status, and the reason follows.
        reason = " ".join(str(error).split()) or type(error).__name__
        raise HubUnreachable(
            f"{failure}: {reason}\nCheck the name and network, or give a folder."
        ) from None
