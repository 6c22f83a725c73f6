"""`loopguard spend`: what all jobs have spent."""

import json
from datetime import date, datetime, time, timedelta

import click

from loopguard.cli.looking import show, stdout_screen
from loopguard.store.spending import spending_since
from loopguard.views.spend import Statement


@click.option(
    "--days", type=click.IntRange(1, 10_000), default=30, metavar="N", help="Calendar days, with today. [default: 30]"
)
@click.option("--json", "as_json", is_flag=True, help="Print one object. `usd` is the real dollars.")
def spend(days: int, as_json: bool) -> None:
    """Show the dollars and tokens of all your jobs by day, job and model."""
    first_day = datetime.combine(date.today() - timedelta(days - 1), time.min)
    statement = Statement(spending_since(first_day.timestamp()), days)
    show([json.dumps(statement.as_json())] if as_json else statement.lines(stdout_screen()))
