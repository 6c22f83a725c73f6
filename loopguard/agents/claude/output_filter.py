"""Stand between Claude and its stdout: `python -I -S output_filter.py FORMAT FILE PATH ARGV...`.

Only its event stream tells of a subscription's windows and overage. So Claude is started with that stream, those rows
are appended to FILE, and stdout gets what Claude would have printed in the FORMAT that the user asked for. FILE also
gets a result that is printed as text, which does not show whether it is an error.
"""

import json
import os
import re
import select
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_ONLY_IN_A_STREAM = ("hook_started", "hook_progress", "hook_response")
_STREAM_FIELDS = ("written_at", "model_usage_since_last_result")
_AS_TEXT = {  # it words these differently in text
    "error_max_turns": "Reached max turns ({limit})",
    "error_max_budget_usd": "Exceeded USD budget ({limit})",
    "error_max_structured_output_retries": "Failed to provide valid structured output after maximum retries",
}
_Row = dict[str, object]


def _lines(pipe: int, child: subprocess.Popen[bytes]) -> Iterator[bytes]:
    """The child's lines, until it has exited: something that it left running may hold the pipe open."""
    pending = bytearray()
    has_exited = False
    while True:
        if select.select([pipe], [], [], 0 if has_exited else 0.5)[0]:
            if not (data := os.read(pipe, 1 << 16)):
                break
            pending += data
            if b"\n" in data:
                *lines, pending = pending.split(b"\n")
                yield from (bytes(line) + b"\n" for line in lines)
        elif has_exited:
            break
        else:
            has_exited = child.poll() is not None
    if pending:
        yield bytes(pending)


def _row(line: bytes) -> _Row:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return row if isinstance(row, dict) and "type" in row else {}


def _as_text(result: _Row, earlier: list[str]) -> str:
    """Every turn's answer, with a blank line between two. A background task that ends starts another turn."""
    parts = [said if said.endswith("\n") else said + "\n" for said in earlier]
    if (last := _last_words(result)).strip() or not parts:
        parts.append(last)
    return "\n".join(parts)


def _last_words(result: _Row) -> str:
    errors = result.get("errors")
    if result.get("subtype") == "success":
        said = _compact(result["structured_output"]) if "structured_output" in result else str(result.get("result", ""))
        return said if said.endswith("\n") else said + "\n"
    if result.get("subtype") == "error_during_execution" or not (isinstance(errors, list) and errors):
        return "Execution error"
    limit = "".join(re.findall(r"\(\$?([\d.]+)\)", str(errors[0]))[:1])
    return "Error: " + _AS_TEXT.get(str(result.get("subtype")), "{said}").format(limit=limit, said=errors[0])


def _compact(value: object) -> str:
    line = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return line.replace("\u2028", r"\u2028").replace("\u2029", r"\u2029")  # some readers split lines at these


def _write(data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        select.select([], [1], [])  # another program on the same pipe may have made it non-blocking
        with suppress(BlockingIOError):
            rest = rest[os.write(1, rest) :]


def _convert(lines: Iterator[bytes], wanted: str, signals: str) -> None:
    results: list[_Row] = []
    events: list[str] = []
    has_started = False
    for line in lines:
        row = _row(line) if wanted != "stream-json" or b"rate_limit_event" in line else {}
        if row.get("type") == "rate_limit_event" or (row.get("type") == "result" and wanted == "text"):
            with suppress(OSError), open(signals, "ab") as file:
                file.write(line)
        if wanted == "stream-json" or not row:
            _write(line)
            continue
        row = {key: value for key, value in row.items() if key not in _STREAM_FIELDS}
        if row["type"] == "result":
            results.append(row)
        has_started |= row.get("subtype") not in ("error_during_execution", *_ONLY_IN_A_STREAM)
        if wanted == "array" and row.get("subtype") not in _ONLY_IN_A_STREAM:
            events.append(_compact(row))
    if results and has_started:  # a failure to start, such as an unknown session, has a result only in a stream
        _write(_printed(wanted, results, events).encode(errors="replace"))


def _printed(wanted: str, results: list[_Row], events: list[str]) -> str:
    if wanted == "array":
        return f"[{','.join(events)}]\n"
    *before, last = results
    answers = (str(result.get("result", "")) for result in before if not result.get("is_error"))
    earlier = [answer for answer in answers if answer.strip()]
    if wanted == "text":
        return _as_text(last, earlier)
    return _compact(last | {"earlier_results": earlier} if earlier else last) + "\n"


def _main(wanted: str, signals: str, path: str, *argv: str) -> None:
    pipe, its_stdout = os.pipe()
    try:
        child = subprocess.Popen(argv, executable=path, stdout=its_stdout, close_fds=False)
    except OSError as error:
        print(f"{path}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
    os.close(its_stdout)
    for number in _PASSED_ON:
        signal.signal(number, lambda number, frame: child.send_signal(number))
    with suppress(BrokenPipeError):  # its reader has left, which Claude finds out in its turn
        _convert(_lines(pipe, child), wanted, signals)
    os.close(pipe)
    code = child.wait()
    if code < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code)


if __name__ == "__main__":
    _main(*sys.argv[1:])
