"""`tf.contrib.predictor`, which calls an exported model from Python."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf


class SavedModelPredictor:
    """Maps a dictionary of input arrays to one of outputs, through a SavedModel's signature."""

    def __init__(
        self,
        export_dir: str,
        signature_def_key: str | None = None,
        signature_def: Any = None,
        *,
        tags: str | None = None,
        graph: tf.Graph | None = None,
        config: Any = None,
    ) -> None:
        self.graph = graph or tf.Graph()
        self.session = tf.compat.v1.Session(graph=self.graph, config=config)
        with self.graph.as_default():
            tag_list = [tag.strip() for tag in (tags or tf.saved_model.SERVING).split(",")]
            model = tf.compat.v1.saved_model.load(self.session, tag_list, export_dir)
        if signature_def is None:
            key = signature_def_key or tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY
            if key not in model.signature_def:
                raise ValueError(
                    f"{export_dir} has no signature {key}. Set signature_def_key to one of "
                    f"{', '.join(sorted(model.signature_def))}."
                )
            signature_def = model.signature_def[key]
        self.feed_tensors = self._tensors(signature_def.inputs)
        self.fetch_tensors = self._tensors(signature_def.outputs)

    def __call__(self, input_dict: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := sorted(input_dict.keys() - self.feed_tensors.keys()):
            raise ValueError(f"The model takes {sorted(self.feed_tensors)}, but got {unknown}.")
        feeds = {self.feed_tensors[name]: value for name, value in input_dict.items()}
        return self.session.run(self.fetch_tensors, feeds)

    def _tensors(self, infos: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        return {key: self.graph.get_tensor_by_name(info.name) for key, info in infos.items()}
