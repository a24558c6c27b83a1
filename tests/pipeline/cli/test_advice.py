"""What a mistyped flag, a list in brackets and a Python caller's mistake are answered with."""

import pytest

from seqsmith import pipeline
from seqsmith.data.errors import InputError
from seqsmith.pipeline.cli import entry, hints
from seqsmith.pipeline.cli.flags import COMMANDS
from seqsmith.pipeline.config.parsing import DEFAULTS, parse_assignments
from seqsmith.pipeline.config.python_advice import advice_for_python
from tests.support import PAIRS

pytestmark = pytest.mark.newest_tensorflow


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("train --warmup_steps 5", "Use --set optimizer.warmup_steps=VALUE."),
        ("train --num_beam=5", "Did you mean another project's --num_beams? Use --beam_size."),
        ("train --max_answer_length 30", "Use --set answers.max_len=VALUE."),
        ("train --eval_steps 5", "Use --set eval.every_steps=VALUE."),
        ("train --max_seq_length 5", "Use --max_input_len."),
        ("train --max-seq-length 5", "Use --max_input_len."),
        ("train --output runs", "Use --model_dir."),
        ("train --model_name_or_path t5", "Use --init_checkpoint."),
        ("predict --model_name_or_path t5", "Use --checkpoint."),
        ("predict --n_best 3", "Use --num_candidates."),
        ("predict --eval_batch_size 3", "Use --batch_size."),
        ("train --eval_batch_size 3", "Use --set eval.batch_size=VALUE."),
        ("train --batch-size 3", "Did you mean --batch_size?"),
        ("train --eval.rows 3", "For a setting, write --set eval.rows=VALUE."),
        ("train --do_eval", "Use the commands train, evaluate and predict."),
        ("train --test_steps 3", "Add --help to list this command's flags."),
        ("score --num_candidates 3", "It is a flag of predict, export, but not of this command."),
    ],
)
def test_an_unknown_flag_gets_its_real_equivalent_or_no_guess(words, advice, capsys):
    with pytest.raises(SystemExit, match="2"):
        entry.main(words.split())
    assert capsys.readouterr().err.endswith(f". {advice}\n")


def test_every_equivalent_exists():
    flags = {flag for command in COMMANDS.values() for flag in command.flags}
    assert {name for names in hints._EQUIVALENTS.values() for name in names} <= {*flags, *DEFAULTS}


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("[^embeddings/, ^encoder/]", ("^embeddings/", "^encoder/")),
        ("['^embeddings/']", ("^embeddings/",)),
        ('["layer_[01]"]', ("layer_[01]",)),
        ("layer_[0-2]", ("layer_[0-2]",)),
        ("[ed]\\w{5,6}/", ("[ed]\\w{5,6}/",)),
        ("[]", ()),
    ],
)
def test_a_list_is_read_as_the_manual_writes_it(text, items):
    assert parse_assignments([f"optimizer.freeze={text}"]) == {"optimizer.freeze": items}


@pytest.mark.parametrize("text", ["[^embeddings/]", "[layer_[01], ^embeddings/]"])
def test_brackets_that_may_be_a_list_are_never_a_character_class(text):
    with pytest.raises(InputError, match="brackets") as refusal:
        parse_assignments([f"optimizer.freeze={text}"])
    assert f'Write ["{text[1:-1]}"] for the list' in str(refusal.value)


def test_a_python_caller_is_told_of_settings_and_not_of_flags(trained, tmp_path):
    eager = {"runtime.name": "distribute", "runtime.eager": True}
    long_row = {"inputs": "cat", "targets": "dog " * 50}
    for call, advice in [
        (lambda: pipeline.Predictor(trained).score([long_row]), "Raise data.max_target_len"),
        (lambda: pipeline.Predictor(trained, task="regression"), "`task`"),
        (lambda: list(pipeline.score(trained, [long_row], settings=eager)), "data.max_target_len"),
        (lambda: pipeline.evaluate(trained, PAIRS, task="regression"), "`task`"),
        (lambda: pipeline.train(tmp_path, PAIRS), "warm_start.preset"),
    ]:
        with pytest.raises(InputError, match=advice) as refusal:
            call()
        assert "--" not in str(refusal.value)


@pytest.mark.parametrize(("training", "key"), [(False, "eval"), (True, "train")])
def test_a_quoted_command_keeps_its_flags(training, key):
    command = "`seqsmith checkpoint remap --vocab x`"
    with pytest.raises(InputError) as refusal, advice_for_python(training=training):
        raise InputError(f"Give --batch_size 2 --set a.b=c, or run {command}. a--seed --odd")
    expected = f"Give {key}.batch_size=2, a.b=c, or run {command}."
    assert str(refusal.value) == f"{expected} a--seed --odd"
