"""A folder that holds something else than a model that can run is called what it is."""

import numpy as np
import pytest
import safetensors.numpy

from seqsmith.data import InputError
from seqsmith.launch.bundle import Bundle
from seqsmith.pipeline.checkpoints.families.detect import open_source
from seqsmith.pipeline.jobs.loading import open_model
from seqsmith.pipeline.tpu.staging import Staging
from tests.pipeline.checkpoints import tiny_t5

pytestmark = pytest.mark.newest_tensorflow


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("{}")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["adapter_config.json", "adapter_model.bin"], "LoRA adapter without.*Pickled"),
        (
            ["checkpoint-500/model.safetensors", "checkpoint-1000/model.safetensors", "runs/log"],
            r"have: checkpoint-500, checkpoint-1000\. .*/checkpoint-1000\.$",
        ),
        (["saved_model.pb", "variables/variables.index"], "is a SavedModel.*made from"),
        (["model.onnx"], "is an ONNX model"),
    ],
)
def test_a_folder_is_named_with_what_to_give_instead(names, message, tmp_path):
    touch(tmp_path, *names)
    with pytest.raises(InputError, match=message):
        open_source(str(tmp_path), None)


def test_the_path_of_a_pickle_is_called_so(tmp_path):
    touch(tmp_path, "pytorch_model.bin")
    with pytest.raises(InputError, match=r"is a pickle.*save_pretrained"):
        open_source(str(tmp_path / "pytorch_model.bin"), None)


def test_byt5_is_refused_by_name(tmp_path):
    (tiny_t5.write(tmp_path, tokenizer_class="ByT5Tokenizer") / "spiece.model").unlink()
    with pytest.raises(InputError, match="is a ByT5 model"):
        open_source(str(tmp_path), None)


def test_a_t5_that_answers_questions_does_not_write_text_unasked(tmp_path):
    head = {"qa_outputs.weight": np.ones([2, 12], np.float32)}
    tiny_t5.write(tmp_path, extra_tensors=head, architectures=["T5ForQuestionAnswering"])
    with pytest.raises(InputError, match="is a T5ForQuestionAnswering, whose head"):
        open_model(tmp_path, None, {})
    assert open_model(tmp_path, "seq2seq", {}).plan.unused == ["qa_outputs.weight"]


def test_the_named_file_of_weights_is_the_one_that_is_read_and_staged(tmp_path):
    folder = tiny_t5.write(tmp_path / "model")
    best = {name: 2 * value for name, value in tiny_t5.tensors().items()}
    safetensors.numpy.save_file(best, folder / "best.safetensors")
    touch(folder, "1_Pooling/config.json", "checkpoint-500/config.json")
    weights = dict(open_model(folder / "best.safetensors", None, {}).weights())
    np.testing.assert_array_equal(weights["embeddings/weights"], best["shared.weight"])

    given = {"warm_start.checkpoint": str(folder / "best.safetensors")}
    staging = Staging(given, Bundle(str(tmp_path / "bundle"), "gs://bucket/run"))
    assert staging.settings["warm_start.checkpoint"].endswith("/best.safetensors")
    staged = tmp_path.glob("bundle/inputs/*/*/config.json")
    assert [path.parent.name for path in staged] == ["1_Pooling"]

    (folder / "model.safetensors").rename(folder / "last.safetensors")
    with pytest.raises(InputError, match=r"several \.safetensors files"):
        open_source(str(folder), None)
