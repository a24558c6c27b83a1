"""Defines the public function that trains."""

from seqsmith.pipeline.config.python_advice import advice_for_python
from seqsmith.pipeline.training import prepare

# The commands call `prepare.train` itself, so that their errors name flags.
train = advice_for_python(training=True)(prepare.train)
