"""Generates or classifies with transformers, in batches sorted by length."""

import torch
import transformers
from serving import batches_by_length, make_parser, serve


def main() -> None:
    options = make_parser(__doc__).parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    generates = transformers.AutoConfig.from_pretrained(options.model).is_encoder_decoder
    if generates:
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(options.model)
    else:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(options.model)

    @torch.inference_mode()
    def predict_batch(rows: list[list[int]]) -> list[str]:
        batch = tokenizer.pad({"input_ids": rows}, return_tensors="pt")
        if not generates:
            classes = model(**batch).logits.argmax(-1).tolist()
            return [model.config.id2label[index] for index in classes]
        outputs = model.generate(
            **batch,
            max_new_tokens=options.max_decode_len,
            num_beams=options.beam_size,
            early_stopping=options.beam_size > 1,
        )
        return tokenizer.batch_decode(
            outputs, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )

    def predict(texts: list[str]) -> list[str]:
        rows = tokenizer(texts, max_length=options.max_input_len, truncation=True).input_ids
        results = {}
        for indices in batches_by_length(rows, options.batch_size):
            results.update(zip(indices, predict_batch([rows[i] for i in indices]), strict=True))
        return [results[index] for index in range(len(rows))]

    serve(predict, options.data)


if __name__ == "__main__":
    main()
