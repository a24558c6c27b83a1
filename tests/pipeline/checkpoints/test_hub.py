"""`hf:` names, with the real huggingface_hub and a stand-in for its server."""

import os
import pathlib

import pytest
from huggingface_hub import constants, file_download

from seqsmith.data import InputError
from seqsmith.pipeline.checkpoints.families.detect import open_source
from tests.pipeline.checkpoints import hub_server, tiny_t5

pytestmark = pytest.mark.newest_tensorflow

NAME = f"hf:{hub_server.REPOSITORY}"
WEIGHTS, PICKLE = "model.safetensors", "pytorch_model.bin"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = hub_server.Hub()
    folder = tiny_t5.write(tmp_path / "model")
    hub.revisions["main"] = {path.name: path.read_bytes() for path in folder.iterdir()}
    hub.revisions["main"][PICKLE] = b"a pickle"
    with hub_server.serve(hub) as address:
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        for module in (constants, file_download):  # Older versions keep a copy in the second.
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("SEQSMITH_CACHE_DIR", str(tmp_path / "cache"))
        yield hub


def go_offline(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.answer = lambda *request: (503, {}, b"")


def weights_of(name):
    return pathlib.Path(open_source(name, None).location, WEIGHTS).read_bytes()


def test_a_revision_is_a_branch_or_a_commit(hub, tmp_path, monkeypatch):
    config = tiny_t5.write(tmp_path / "older", dropout_rate=0.25) / "config.json"
    hub.revisions["v1"] = hub.revisions["main"] | {"config.json": config.read_bytes()}
    older = open_source(f"{NAME}@v1", None)
    assert older.settings["model.dropout"] == 0.25
    assert "model.dropout" not in open_source(NAME, None).settings
    for revision, message in (("v2", "no revision v2"), ("", "names no revision")):
        with pytest.raises(InputError, match=message):
            open_source(f"{NAME}@{revision}", None)
    go_offline(hub, monkeypatch)
    for revision in ("v1", os.path.basename(older.location)):
        assert open_source(f"{NAME}@{revision}", None).location == older.location


def test_offline_the_library_is_asked_again_only_when_the_cache_has_changed(hub, monkeypatch):
    first = open_source(NAME, None).location
    hub.revisions["main"]["README.md"] = b"A later commit."
    second = open_source(NAME, None).location
    go_offline(hub, monkeypatch)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert open_source(NAME, None).location == second != first
    with monkeypatch.context() as patched:
        patched.setattr("huggingface_hub.snapshot_download", None)
        assert open_source(NAME, None).location == second
    (pathlib.Path(first).parents[1] / "refs/main").write_text(os.path.basename(first))
    assert open_source(NAME, None).location == first


def test_only_the_hubs_own_conversion_of_a_pickle_is_used(hub, monkeypatch):
    converted = hub.revisions["main"].pop(WEIGHTS)
    hub.open_pull_request("stranger", {WEIGHTS: converted[:-4] + bytes(4)})
    with pytest.raises(InputError, match="SFconvertbot has no pull request"):
        open_source(NAME, None)
    assert WEIGHTS not in hub.downloads

    hub.open_pull_request("SFconvertbot", {WEIGHTS: converted})
    hub.revisions["main"]["README.md"] = b"A later commit that leaves the model as it was."
    assert weights_of(NAME) == converted
    assert PICKLE not in hub.downloads
    go_offline(hub, monkeypatch)
    assert weights_of(NAME) == converted


def test_the_conversion_of_earlier_weights_is_named_but_not_used(hub):
    converted = hub.revisions["main"].pop(WEIGHTS)
    hub.open_pull_request("SFconvertbot", {WEIGHTS: converted})
    hub.revisions["main"][PICKLE] = b"trained further"
    with pytest.raises(InputError, match=f"earlier version was converted: {NAME}@refs/pr/1"):
        open_source(NAME, None)
    assert weights_of(f"{NAME}@refs/pr/1") == converted


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "config.json",
            b'{"model_type": "llama"}',
            "a llama model.*model_type.*bert, .*mt5, pegasus",
        ),
        ("config.json", b'{"quantization_config": {"bits": 4}}', "quantization_config"),
        ("adapter_config.json", b'{"use_dora": true}', "uses DoRA"),
    ],
)
def test_a_model_is_refused_before_its_weights_are_downloaded(hub, name, content, message):
    hub.revisions["main"][name] = content
    with pytest.raises(InputError, match=message):
        open_source(NAME, None)
    assert set(hub.downloads) == {"config.json", name}


def test_a_gated_or_missing_model_is_called_so(hub):
    hub.is_gated = True
    with pytest.raises(InputError, match=r"is gated\. Accept its terms.*log in"):
        open_source(NAME, None)
    with pytest.raises(InputError, match="no such model, or it is private"):
        open_source("hf:owner/other", None)


def test_a_cache_without_the_generation_settings_opens_offline(hub, monkeypatch, caplog):
    hub.revisions["main"]["generation_config.json"] = b'{"num_beams": 3}'
    source = open_source(NAME, None)
    assert source.settings["decode.beam_size"] == 3
    os.remove(os.path.join(source.location, "generation_config.json"))
    go_offline(hub, monkeypatch)
    assert open_source(NAME, None).shapes == source.shapes
    assert "The cached files are used" in caplog.text
