"""Keeps Estimator from reading rows twice after it has lost a worker."""

from typing import Any

import tensorflow as tf


class OneSessionHook(tf.compat.v1.train.SessionRunHook):
    """Ends the call if Estimator opens a second session.

    Estimator does that silently after an `UnavailableError` or an `AbortedError`. The weights then
    come from the newest checkpoint, but the input starts again where the call began.
    """

    def __init__(self) -> None:
        self._has_session = False

    def after_create_session(self, session: tf.compat.v1.Session, coord: Any) -> None:
        if self._has_session:
            raise ConnectionError(
                "Estimator lost a worker or its storage, and would now read the same rows again. "
                "Repeat the call: training goes on from the last checkpoint."
            )
        self._has_session = True
