"""Parses the command line and runs a command. Results go to stdout, and logs to stderr."""

import importlib
import os
import pkgutil
import sys
import traceback
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from absl import flags

from seqsmith.launch.errors import LaunchError
from seqsmith.pipeline.cli import startup
from seqsmith.pipeline.cli.command import Command
from seqsmith.pipeline.cli.flags import COMMANDS
from seqsmith.pipeline.cli.hints import command_hint, flag_hint
from seqsmith.pipeline.json_lines import to_json

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_OUT_OF_MEMORY = "Out of memory. Use a smaller batch, shorter rows or a smaller model."
_HELP = {"-h", "--help", "-help", "help"}


def main(argv: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if argv is None else argv)
    if "SEQSMITH_RUN_API" in os.environ:
        from seqsmith.pipeline.programs import import_hook

        import_hook.uninstall()  # A program has started us, and we need TensorFlow as it is.
    if words[:1] == ["run"]:
        _run_program(words[1:])
    _require_text(words)
    if words == ["--version"]:
        from importlib import metadata  # Slow to import.

        print(metadata.version("seqsmith"))
        sys.exit(0)
    name = next((n for n in COMMANDS if n.split() == words[: len(n.split())]), None)
    if name is None:
        _list_commands_and_exit(words)
    rest = words[len(name.split()) :]
    before_dashes = rest[: rest.index("--")] if "--" in rest else rest
    if _HELP & set(rest[:1]) or {"-h", "--help"} & set(before_dashes):
        print(_command_help(name))
        sys.exit(0)
    with startup.as_command(words):
        status = _run(COMMANDS[name], parse_flags(COMMANDS[name], rest))
    startup.leave(status)


def _run_program(words: Sequence[str]) -> NoReturn:
    """Parses only the flags before the script or module. The rest is the program's, as it is."""
    from seqsmith.pipeline.cli.commands.programs import USAGE, split_words

    ours, program = split_words(words)
    if _HELP & set(ours):
        print(f"usage: {USAGE}", *_command_help("run").splitlines()[1:], sep="\n")
        sys.exit(0)
    values = parse_flags(COMMANDS["run"], ours)
    sys.exit(_run(COMMANDS["run"], values | {"program": program}))


def _usage_error(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(BAD_INPUT)


def _require_text(words: Iterable[str]) -> None:
    """Refuses arguments with undecodable bytes, which TensorFlow's paths cannot hold."""
    for word in words:
        try:
            word.encode()
        except UnicodeError:
            encoding = sys.getfilesystemencoding()
            fix = "Retype it, or rename the file" if encoding == "utf-8" else "Set PYTHONUTF8=1"
            _usage_error(f"{os.fsencode(word)!r} is not {encoding} text. {fix}.")


def _list_commands_and_exit(words: list[str]) -> NoReturn:
    group = [name for name in COMMANDS if words and name.startswith(f"{words[0]} ")]
    rest = words[1:] if group else words
    if rest and rest[0] not in _HELP:
        typed = " ".join(words[: 2 if group else 1])
        _usage_error(f"There is no command {typed!r}.{command_hint(typed)} See seqsmith --help.")
    lines = [f"  {name:<20}{COMMANDS[name].summary}" for name in group or COMMANDS]
    text = ["usage: seqsmith COMMAND [flags]", "", *lines, "", "For flags: seqsmith COMMAND --help"]
    print("\n".join(text), file=sys.stdout if rest else sys.stderr)
    sys.exit(0 if rest else BAD_INPUT)


def _command_help(name: str) -> str:
    command = COMMANDS[name]
    needed = "".join(f" --{flag} {command.flags[flag].value}" for flag in command.required)
    lines = [f"  {f'--{n} {flag.value}':<30}{flag.help}" for n, flag in command.flags.items()]
    return "\n".join([f"usage: seqsmith {name}{needed} [flags]", "", command.summary, "", *lines])


def parse_flags(command: Command, words: Sequence[str]) -> dict[str, Any]:
    """Returns each given flag's text, list of texts or boolean. Exits on a usage error."""
    parser = flags.FlagValues()
    for name, flag in command.flags.items():
        define_text: Any = flags.DEFINE_multi_string if flag.repeats else flags.DEFINE_string
        define = define_text if flag.value else flags.DEFINE_bool
        define(name, None, flag.help, flag_values=parser)
    try:
        _, *positional = parser(["seqsmith", *words])
    except flags.UnrecognizedFlagError as error:
        _usage_error(f"There is no flag --{error.flagname}. {flag_hint(error.flagname, command)}")
    except flags.Error as error:
        _usage_error(str(error))
    values = {name: parser[name].value for name in command.flags if parser[name].present}
    if positional:
        if command.takes_rest not in values:
            _usage_error(f"{positional[0]!r} belongs to no flag. Quote a value that holds spaces.")
        values[command.takes_rest] = [*(values[command.takes_rest] or ()), *positional]
    for name in values:
        # A repeated flag keeps its last value, which here would silently drop a file.
        if command.flags[name].value == "DATA" and parser[name].present > 1:
            _usage_error(f"--{name} takes one source. Give a quoted glob or a folder.")
        if command.flags[name].is_list:
            values[name] = [item.strip() for item in str(values[name]).split(",")]
    given = [name for name, value in values.items() if value]
    replaced = [command.flags[name].instead_of for name in given]
    if missing := [f"--{name}" for name in command.required if name not in given + replaced]:
        _usage_error(f"This command needs {' and '.join(missing)}.")
    return values


def _run(command: Command, values: dict[str, Any]) -> int:
    verbose = values.get("verbose", False)
    startup.show_our_logs()
    try:
        if command.tensorflow:
            startup.set_up_tensorflow(verbose=verbose)
        _print_results(command, values)
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Python's last flush must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt as stop:
        print(str(stop) or "Interrupted.", file=sys.stderr)
        return getattr(stop, "exit_status", INTERRUPTED)
    except Exception as error:
        if verbose or (failure := _explain(error)) is None:
            if not startup.drives_pod():
                raise
            traceback.print_exc()  # Python's own way out could hang.
            return FAILED
        status, message = failure
        if startup.is_for_tpu():
            _print_whole_report(error)
        print(f"error: {message}", file=sys.stderr)
        return status
    return 0


def _print_whole_report(error: Exception) -> None:
    """Prints what a one-line message leaves out, since a TPU may be gone before a second run."""
    report = str(error.__cause__ or error).strip()
    is_shortened = error.__cause__ or hasattr(error, "error_code")  # The latter marks an OpError.
    if is_shortened and "\n" in report:
        print(report, file=sys.stderr)


def _print_results(command: Command, values: dict[str, Any]) -> None:
    arguments: Any = values
    if command.tensorflow:
        with startup.without_garbage_collection():
            from seqsmith.pipeline.cli.arguments import Arguments
        from seqsmith.pipeline.runtimes.select import needs_tensorflow

        arguments = Arguments.of(command, values)
        startup.skip_cloud_lookup(f"{dict(arguments.settings)} {arguments.options}")
        if needs_tensorflow(arguments.options.get("checkpoint"), arguments.settings):
            importlib.import_module("tensorflow")  # Before any other thread or native library.
    run = pkgutil.resolve_name(f"seqsmith.pipeline.cli.commands.{command.function}")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8")
    for result in run(arguments):
        print(result if isinstance(result, str) else to_json(result), flush=True)


def _explain(error: Exception) -> tuple[int, str] | None:
    """Returns the exit status and message of an expected failure, or None for a bug."""
    if isinstance(error, LaunchError):
        return BAD_INPUT, str(error)
    if isinstance(error, OSError | FloatingPointError):
        return FAILED, str(error)
    if isinstance(error, MemoryError):
        return FAILED, str(error) or _OUT_OF_MEMORY
    from seqsmith.data import disk
    from seqsmith.data.errors import InputError
    from seqsmith.data.lazy_tensorflow import is_imported, tf

    if isinstance(error, InputError):
        return BAD_INPUT, str(error)
    if full_disk := disk.as_os_error(error):
        return FAILED, str(full_disk)
    if not (is_imported() and isinstance(error, tf.errors.OpError)):
        return None
    lines = [line for line in error.message.splitlines() if line.strip() and line[0] not in " \t"]
    reason = lines[-1] if lines else type(error).__name__
    if "OOM when allocating" in error.message:
        reason = _OUT_OF_MEMORY
    elif isinstance(error, tf.errors.UnavailableError | tf.errors.AbortedError):
        reason = f"A worker or the storage was lost. Run the same command to go on. ({reason})"
    if startup.is_for_tpu():
        return FAILED, reason
    return FAILED, f"{reason}\nRun with --verbose for TensorFlow's whole report."
