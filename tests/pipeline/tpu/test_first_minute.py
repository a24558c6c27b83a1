"""The check that a job runs on its TPU before it trains."""

import tensorflow as tf

from seqsmith.pipeline.runtimes import select
from seqsmith.pipeline.runtimes.engine import Devices
from seqsmith.pipeline.tpu import first_minute


def test_a_sum_that_misses_a_device_fails_the_check(monkeypatch, capsys):
    one_device = Devices(tf.distribute.OneDeviceStrategy("/CPU:0"), 1)
    monkeypatch.setattr(select, "find_devices", lambda config: one_device)
    assert first_minute.main("1") == 0
    assert first_minute.main("2") == 1
    assert "error: Each of 2 devices should give 256, not [128.0]." in capsys.readouterr().out
