"""`loopguard replay`: what the guards and the gate would have done to a recorded run."""

import json
from collections import Counter
from typing import Annotated

import typer

from loopguard.cli.common import argument, say, switch
from loopguard.cli.flags import SettingsRequest
from loopguard.core.events import EXIT_CODES, Json
from loopguard.core.words import dollars, plural, shorten
from loopguard.errors import UsageError
from loopguard.supervisor.replay import Replayed, replay_file
from loopguard.views.text import printable

REPLAY_EPILOG = """Examples:

  loopguard replay ~/.claude/projects/*/*.jsonl
  loopguard replay --json --cost 5 --set repeat.limit=3 events.jsonl

It applies the gate, the repeat guard, and the caps on steps, dollars and tokens that you set. \
The exit code is 0 whatever the verdicts, and 125 if a file cannot be replayed.
"""

_APPLIED = ("steps", "cost", "cycle_cost", "tokens", "cycle_tokens", "repeat", "gate", "prices")
_LONGEST_COMMAND = 300


def replay(
    request: SettingsRequest,
    files: Annotated[
        list[str] | None,
        argument("FILE"),
    ] = None,
    as_json: Annotated[bool, switch("--json", help="Print one JSON line for each file.")] = False,
) -> None:
    """Run recorded events through the guards and the gate, executing nothing.

    A FILE holds generic events, or an agent's transcript or JSON output. - is stdin.
    """
    if not files:
        raise UsageError("no file was given. Name one, as in: loopguard replay ~/.claude/projects/*/*.jsonl")
    loaded = request.load(*request.place())
    flags = [key for key, source in loaded.sources.items() if source == "flag"]
    no_effect = [f"{key} has no effect on a replay" for key in flags if key.partition(".")[0] not in _APPLIED]
    for warning in (*loaded.warnings, *no_effect):
        say(f"warning: {warning}")
    reasons: Counter[str | None] = Counter()
    code = 0
    for file in files:
        try:
            replayed = replay_file(file, loaded)
        except UsageError as error:
            say(f"{file}: {error}")
            code = EXIT_CODES["error"]
            if as_json:
                print(json.dumps({"file": file, "reason": "error", "step": None, "message": str(error)}), flush=True)
            continue
        for warning in replayed.warnings:
            say(f"warning: {file}: {warning}")
        reasons[replayed.stop.reason if replayed.stop else None] += 1
        lines = [json.dumps(_as_json(file, replayed))] if as_json else map(printable, _as_text(file, replayed))
        print(*lines, sep="\n", flush=True)
    if reasons.total() > 1 and not as_json:
        print(_tally(reasons))
    raise typer.Exit(code)


def _as_json(file: str, replayed: Replayed) -> Json:
    stop = replayed.stop
    hold = stop.hold if stop else None
    return {
        "file": file,
        "reason": stop.reason if stop else None,
        "step": stop.step if stop else None,
        "message": stop.message if stop else None,
        "question": {"kind": hold.kind, "text": hold.why, "command": hold.command} if hold else None,
        "format": replayed.agent,
        "steps": replayed.steps,
        "usd": None if replayed.usd is None else round(replayed.usd, 6),
        "tokens": replayed.tokens,
    }


def _as_text(file: str, replayed: Replayed) -> list[str]:
    stop, usd = replayed.stop, replayed.usd
    if stop is None:
        return [f"{file}: no stop in {plural(replayed.steps, 'step')}" + (f", {dollars(usd)}" if usd else "")]
    spent = f", with {dollars(replayed.usd_at_stop or 0)} of {dollars(usd)} spent" if usd else ""
    lines = [f"{file}: {stop.reason} at step {stop.step} of {replayed.steps}{spent}", f"  {stop.message}"]
    if stop.hold:
        lines.append(f"  held ({stop.hold.kind}): {shorten(stop.hold.command, _LONGEST_COMMAND)}")
    return lines


def _tally(reasons: Counter[str | None]) -> str:
    stops = ", ".join(f"{count} {reason}" for reason, count in reasons.most_common() if reason)
    files = plural(reasons.total(), "file")
    return f"{reasons.total() - reasons[None]} of {files} would have been stopped" + (f": {stops}" if stops else "")
