"""The `transformer` model of tensor2tensor."""

import contextlib
import logging
import re

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.model_fns.networks.config import PEGASUS, TARGET_SPACES
from seqsmith.model_fns.warm_start import Shapes
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.conversion import Naming, Store
from seqsmith.pipeline.checkpoints.protocol import Format, Import
from seqsmith.pipeline.checkpoints.tensors import DamagedCheckpoint, verify_checkpoint
from seqsmith.pipeline.checkpoints.transforms import Concat
from seqsmith.pipeline.config.parsing import parse_settings

log = logging.getLogger(__name__)

_BODY = "transformer/body"
_FIRST_FFN = f"{_BODY}/encoder/layer_0/ffn/conv1/kernel"
_TARGET_SPACE = f"{_BODY}/target_space_embedding/kernel"
_TABLE = re.compile(r"(.*symbol_modality_\d+_\d+/(shared|input_emb|target_emb|softmax)/weights)_0")
_BOOKKEEPING = ("training/", "losses_avg/", "train_stats/")
_PARAMETERS = {
    "num_heads": "model.num_heads",
    "norm_epsilon": "model.norm_epsilon",
    "layer_prepostprocess_dropout": "model.dropout",
    "label_smoothing": "loss.label_smoothing",
}
_SUPPORTED = {
    "layer_preprocess_sequence": "n",
    "layer_postprocess_sequence": "da",
    "norm_type": "layer",
    "pos": "timing",
    "self_attention_type": "dot_product",
    "ffn_layer": "dense_relu_dense",
    "multiply_embedding_mode": "sqrt_depth",
    "proximity_bias": False,
    "prepend_mode": "none",
    "unidirectional_encoder": False,
    "causal_decoder_self_attention": True,
    "input_modalities": "default",
    "target_modality": "default",
}
_UNSUPPORTED = (
    *("hard_attention_k", "num_area_layers", "attention_variables_3d", "position_features"),
    *("symbol_modality_skip_top", "bottom", "top", "modality", "memory_type"),
)
_LENGTHS = {
    "max_input_seq_length": "data.max_input_len",
    "max_target_seq_length": "data.max_target_len",
}
_SAMPLING = {"sampling_temp": "decode.temperature", "sampling_keep_top_k": "decode.top_k"}
_HARMLESS = (
    # The checkpoint's names and shapes tell these.
    *("hidden_size", "filter_size", "num_*_layers", "shared_embedding*", "vocab_divisor", "name"),
    *("attention_*_channels", "symbol_modality_num_shards", "use_target_space_embedding"),
    # These are read only by other models, or by kinds of layer that are refused.
    *("kernel_*", "compress_steps", "moe_*", "video_*", "parameter_attention_*", "*area_*"),
    *("*relative*", "conv_first_kernel", "gumbel_noise_weight", "memory_height"),
    *("nbr_decoder_problems", "multiproblem_*"),
    # These are about batches and training.
    *("*batch*", "*length*", "split_targets_*", "pack_dataset", "eval_*", "*_dir", "*_steps"),
    *("*optimizer*", "learning_rate*", "initializer*", "*dropout*", "*grad*", "weight_*", "loss"),
    *("weights_fn", "scheduled_sampling_*", "schedule", "warm_start_from*", "summarize_vars"),
    *("overload_eval_metric_name", "was_reversed", "was_copy", "sampling_*"),
    # These choose how a result is computed, and not which.
    *("use_pad_remover", "use_custom_ops", "factored_logits", "force_full_predict", "mlperf_mode"),
    *("activation_dtype", "gpu_*", "*tpu*", "daisy_chain_variables", "no_data_parallelism"),
    *("iterations_per_loop", "std_server_protocol", "mode"),
)
_RULES = (
    ("^encoder/target_space", _TARGET_SPACE),
    ("^(encoder|decoder)/", rf"{_BODY}/\1/"),
    ("LayerNorm/gamma", "layer_prepostprocess/layer_norm/layer_norm_scale"),
    ("LayerNorm/beta", "layer_prepostprocess/layer_norm/layer_norm_bias"),
    ("memory_attention", "encdec_attention"),
    ("output_proj", "multihead_attention/output_transform"),
    ("([qkv])_proj", r"multihead_attention/\1"),
    ("dense_1/", "conv2/"),
    ("dense/", "conv1/"),
)


class Tensor2Tensor(Format):
    name = "tensor2tensor"
    config_files = ("hparams.json", "config.json")
    harmless_keys = _HARMLESS

    def recognises(self, shapes: Shapes) -> bool:
        return _FIRST_FFN in shapes

    def read(self, store: Store, config: Companions) -> Import:
        config.require(_SUPPORTED)
        config.forbid(*_UNSUPPORTED)
        bookkeeping = {name for name in store.shapes if name.startswith(_BOOKKEEPING)}
        matches = (_TABLE.fullmatch(name) for name in store.shapes if name not in bookkeeping)
        tables = {match[2]: _join_shards(store, match[1]) for match in matches if match}
        kinds = ("input_emb", "target_emb", "softmax")
        inputs, targets, logits = (tables.get(kind, tables.get("shared")) for kind in kinds)
        rows = {table.shape(store.shapes)[0] for table in tables.values()}
        if not (inputs and targets and logits) or len(rows) != 1:
            raise InputError(
                f"{store.location} is not a text-to-text model with one vocabulary for both sides, "
                "which is the only kind of tensor2tensor model that is read."
            )
        hidden_size, filter_size = store.shape(_FIRST_FFN)
        model = PEGASUS | {
            "vocab_size": rows.pop(),
            "hidden_size": hidden_size,
            "filter_size": filter_size,
            "num_encoder_layers": store.count_layers(r"encoder/layer_(\d+)/"),
            "num_decoder_layers": store.count_layers(r"decoder/layer_(\d+)/"),
            "norm_epsilon": 1e-6,
            "dropout_style": "tensor2tensor",
            "share_embeddings": inputs == targets,
            "tie_embeddings": targets == logits,
            "target_space": _target_space(store) if _TARGET_SPACE in store.shapes else None,
        }
        settings = parse_settings(
            {"model": model, "vocab.sentinels": 0, "loss.smoothing_over": "others"}
        )
        settings |= {"model.num_heads": None} | config.settings(_PARAMETERS)
        # A length of 0 sets no limit.
        settings |= {key: x for key, x in config.settings(_LENGTHS).items() if x}
        if config.choose("sampling_method", {"argmax": False, "random": True}):
            settings |= {"decode.temperature": 1.0} | config.settings(_SAMPLING)
            settings["decode.top_k"] = max(settings.get("decode.top_k", 0), 0)
        settings["vocab.file"], _ = config.find_vocabulary(None, "vocab.*", "*.subwords")
        exact = {
            "embeddings/weights": inputs,
            "decoder/embeddings/weights": targets,
            "logits/weights": logits,
        }
        return Import(settings, Naming(_RULES, exact=exact), ignored=bookkeeping)


def _join_shards(store: Store, name: str) -> Concat:
    """Returns the transform of a table that is stored as NAME_0, NAME_1 and so on."""
    rows: dict[str, int] = {}
    while (shard := f"{name}_{len(rows)}") in store.shapes:
        rows[shard] = store.shapes[shard][0]
    return Concat(rows)


def _target_space(store: Store) -> int:
    """Returns the problem's target_space_id: the only row that has ever had a gradient."""

    def find_row() -> int | None:
        for slot in ("Adam_1", "Adafactor"):
            with contextlib.suppress(DamagedCheckpoint):
                moments = store.read(f"training/{_TARGET_SPACE}/{slot}")
                return int(np.abs(moments).reshape(TARGET_SPACES, -1).sum(1).argmax())
        verify_checkpoint(store.location)  # So that damage is not remembered as a lack of slots.
        return None

    if (row := store.remembered("target space", find_row)) is not None:
        return row
    log.warning(
        "%s has no slots that show its problem's target_space_id, so 0 is taken. "
        "For another, --set model.target_space=N.",
        store.location,
    )
    return 0


FORMATS = (Tensor2Tensor(),)
