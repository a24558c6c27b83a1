"""Names the built-in tasks in strings, so that `--help` need not import TensorFlow."""

TASK_CLASSES = {
    "seq2seq": "seq2seq:Seq2SeqTask",
    "classification": "labelling:ClassificationTask",
    "regression": "labelling:RegressionTask",
    "multi_label": "multi_label:MultiLabelTask",
    "tagging": "tagging:TaggingTask",
    "question_answering": "question_answering:QuestionAnsweringTask",
    "masked_lm": "masked_lm:MaskedLMTask",
    "causal_lm": "causal_lm:CausalLMTask",
    "lm": "stream_lm:StreamLMTask",
    "gap_sentences": "pretraining:GapSentencesTask",
    "span_corruption": "pretraining:SpanCorruptionTask",
    "embedding": "embedding:EmbeddingTask",
}
"""Maps each value of `--task` to `module:Class`, where the module is in `model_fns/tasks/`."""
DEFAULT_TASK = "seq2seq"
