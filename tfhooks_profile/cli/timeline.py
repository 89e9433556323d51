import os
import sys

import click

from tfhooks_profile.cli import options, terminal
from tfhooks_profile.cli.captures import Captures, tell_others
from tfhooks_profile.cli.errors import BadInput

_DEFAULT_FILE = "timeline.json"


@click.command()
@click.argument("path")
@click.option("--last", type=click.IntRange(min=1), metavar="N", help="Only the last N captures.")
@options.mode
@options.worker
@options.output
def timeline(
    path: str, last: int | None, mode: str | None, worker: str | None, output: str | None
) -> None:
    """Join a run's captures into one Chrome trace, for Perfetto.

    In a terminal, the trace goes to timeline.json unless --output names a file.
    """
    # It imports NumPy, which `run` must leave to the script.
    from tfhooks_profile.board.timeline import merged_timeline

    if output is None and sys.stdout.isatty():
        output = _DEFAULT_FILE
        if os.path.exists(output):
            raise BadInput(f"{output}: already exists; name a file with --output")
    captures = Captures(path)
    choice = captures.choose(mode, worker, step=None)
    tell_others(choice)
    profiles = list(captures.load_each(choice.history[-last if last else 0 :]))
    try:
        with terminal.progress("Joining traces"):
            trace = merged_timeline(profiles)
    except ValueError as error:
        raise BadInput(f"{path}: {error}") from error
    terminal.emit(trace.decode(), output)
    if output not in (None, "-"):
        terminal.tell(f"wrote {output}; open it in Perfetto or chrome://tracing")
