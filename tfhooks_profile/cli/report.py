from typing import Any

import click

from tfhooks_profile.cli import options
from tfhooks_profile.cli.captures import Captures, tell_others
from tfhooks_profile.cli.errors import BadInput
from tfhooks_profile.cli.show import View


@click.command()
@click.argument("path")
@click.option("--step", type=options.WHOLE_NUMBER, help="Default: the latest capture.")
@click.option("--average", is_flag=True, help="The mean and spread of the run's captures.")
@options.mode
@options.worker
@options.table("layer")
def report(
    path: str, step: int | None, average: bool, mode: str | None, worker: str | None, **table: Any
) -> None:
    """Show what a step cost, and where to start.

    PATH is a log directory or one profile file.
    """
    view = View.of("layer", **table)
    if average and (step is not None or view.form == "html"):
        raise BadInput("--average cannot be combined with --step or with HTML")
    captures = Captures(path)
    choice = captures.choose(mode, worker, step)
    tell_others(choice)
    peers = list(captures.load_each(choice.peers))
    history = captures.history(choice.chosen)
    if view.form == "html":
        profiles = list(captures.load_each(history))
        view.show_page([*profiles, *peers], captures.load(choice.chosen))
    else:
        shown = history if average else [choice.chosen]
        view.show(choice.run, captures.load_each(shown), peers)
