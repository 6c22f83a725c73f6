"""Why a turn of Codex failed, where the cause is the provider's or the account's and not the work's."""

import re
from datetime import datetime, timedelta

from loopguard.agents.rows import amount, count, table, text
from loopguard.core.events import Json, Refused

_CREDENTIAL = Refused("credential", "codex's credential was refused. Run `codex login`, or set a valid API key")
_CREDIT = Refused("credit", "codex's account has no credit, or its plan lacks Codex. Add credit or change the plan")
_USAGE_LIMIT = Refused("usage_limit", "codex has reached its usage limit")
_RATE_LIMIT = Refused("usage_limit", "codex has reached its provider's rate limit")
_OVERLOADED = Refused("unavailable", "codex's provider is overloaded or failing")
_UNREACHABLE = Refused("unavailable", "codex cannot reach its provider")

_BY_STATUS = {401: _CREDENTIAL, 402: _CREDIT, 403: _CREDENTIAL, 408: _OVERLOADED, 429: _RATE_LIMIT}
_BY_CODE = {
    "unauthorized": _CREDENTIAL,
    "usage_limit_exceeded": _USAGE_LIMIT,
    "rate_limit_exceeded": _RATE_LIMIT,
    "server_overloaded": _OVERLOADED,
    "internal_server_error": _OVERLOADED,
    "http_connection_failed": _UNREACHABLE,
    "response_stream_connection_failed": _UNREACHABLE,
    "response_stream_disconnected": _UNREACHABLE,
    "response_too_many_failed_attempts": _UNREACHABLE,
}
# For errors with no code of their own. These are Codex's words, never the model's.
_BY_WORDS = {
    r"hit your usage limit": _USAGE_LIMIT,
    r"^rate limit exceeded": _RATE_LIMIT,
    r"^We.re currently experiencing high demand|^Selected model is at capacity": _OVERLOADED,
    r"^stream disconnected|^Connection failed|^request timed out": _UNREACHABLE,
    r"^Your access token could not be refreshed": _CREDENTIAL,
}
_NO_CREDIT = r"^Quota exceeded|^To use Codex with your ChatGPT plan|^Your workspace is out of credits"
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"
_RESET = r"[Tt]ry again at (?:(\w{3}) (\d\d?)\w\w, (\d{4}) )?(\d\d?):(\d\d) ([AP])M"


def refusal(error: Json, limits: Json, at: float) -> Refused | None:
    """The refusal in a turn's `error`, given the latest `rate_limits` and the wall time at which it came."""
    message, info = text(error.get("message"))[:2000], error.get("codex_error_info")
    code = next(iter(info), "") if isinstance(info, dict) else text(info)
    if unset := re.match(r"Missing environment variable: `?(\w+)", message):
        return Refused("credential", f"codex has no credential. Set {unset[1]}")
    if re.match(_NO_CREDIT, message):  # it shares the code of a usage limit, but waiting does not cure it
        return _CREDIT
    stated = re.search(r"(?:^|\()(?:unexpected status|exceeded retry limit, last status:) (\d{3})", message)
    if status := count(table(info, code).get("http_status_code")) or (stated and int(stated[1])):
        return _OVERLOADED if status >= 500 else _BY_STATUS.get(status)
    found = _BY_CODE.get(code) or next((kind for words, kind in _BY_WORDS.items() if re.search(words, message)), None)
    if found is _USAGE_LIMIT:
        return found._replace(reset_at=_reset_of_full_windows(limits, at) or _reset_in_words(message, at))
    return found


def needs_a_person(refused: Refused) -> bool:
    """Whether trying again is pointless."""
    return refused.cause in ("credential", "credit")


def _reset_of_full_windows(limits: Json, at: float) -> float | None:
    windows = (table(limits, "primary"), table(limits, "secondary"))
    resets = [amount(window.get("resets_at")) or 0 for window in windows if count(window.get("used_percent")) >= 100]
    return max((reset for reset in resets if reset > at - 60), default=None)


def _reset_in_words(message: str, at: float) -> float | None:
    """The end of the minute that the message names, in local time."""
    if not (found := re.search(_RESET, message)):
        return None
    month, day, year, hour, minute, half = found.groups()
    try:
        date = datetime(int(year), _MONTHS.index(month) // 3 + 1, int(day)) if year else datetime.fromtimestamp(at)
        reset = date.replace(hour=int(hour) % 12 + 12 * (half == "P"), minute=int(minute), second=0, microsecond=0)
        return (reset + timedelta(minutes=1)).timestamp()
    except (ValueError, OverflowError):
        return None
