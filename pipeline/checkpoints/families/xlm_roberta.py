"""XLM-RoBERTa, as transformers stores it. It is RoBERTa with a Unigram vocabulary."""

from seqsmith.pipeline.checkpoints.families.roberta import Roberta


class XlmRoberta(Roberta):
    name = "XLM-RoBERTa"
    model_types = ("xlm-roberta",)
    exports = "XLM-RoBERTa"
    class_prefix = "XLMRoberta"
    saved_type = "xlm-roberta"


FORMATS = (XlmRoberta(),)
