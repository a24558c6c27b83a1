"""Exports a BERT-like classifier from PyTorch to ONNX, fuses its layers, and quantises it to int8.

python export_classifier.py MODEL OUTPUT
"""

import pathlib
import sys
import tempfile

import onnx
import torch
import transformers
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model


def main(source: str, output: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    tokenizer.save_pretrained(output)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        source, attn_implementation="eager"
    ).eval()
    sample = tokenizer(["Short.", "A longer row."], padding=True, return_tensors="pt")
    names = ["input_ids", "attention_mask"]
    with tempfile.TemporaryDirectory() as folder:
        plain, fused = f"{folder}/plain.onnx", f"{folder}/fused.onnx"
        torch.onnx.export(
            model,
            tuple(sample[name] for name in names),
            plain,
            input_names=names,
            output_names=["logits"],
            dynamic_axes={name: {0: "rows", 1: "tokens"} for name in names},
            opset_version=17,
            dynamo=False,
        )
        config = model.config
        optimized = optimize_model(plain, "bert", config.num_attention_heads, config.hidden_size)
        if not optimized.is_fully_optimized():
            sys.exit(f"Some layers were not fused: {optimized.get_fused_operator_statistics()}")
        optimized.save_model_to_file(fused)
        quantize_dynamic(
            fused,
            pathlib.Path(output) / "model.onnx",
            # ONNX's shape inference does not know the fused operators.
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
