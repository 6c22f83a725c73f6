"""Codex's account: who pays, how full the subscription is, and why a request was refused."""

import re
from datetime import datetime, timedelta

from loopguard.core.events import BillingKind, Json, QuotaUsed, Refused, Rejected
from loopguard.metering.failures import SPEND_LIMIT, Account, Cause, classify, rejection
from loopguard.metering.fields import amount, count, table, text

_USUAL_MINUTES = {"primary": 300, "secondary": 7 * 24 * 60}
_ACCOUNT = Account("codex", "Run `codex login`, or set a valid API key")
_NO_PLAN = Refused("credit", "codex's account has no credit, or its plan lacks Codex. Add credit or change the plan")

_BY_CODE: dict[str, Cause] = {
    "unauthorized": "credential",
    "usage_limit_exceeded": "usage_limit",
    "rate_limit_exceeded": "usage_limit",
    "server_overloaded": "unavailable",
    "internal_server_error": "unavailable",
    "http_connection_failed": "unavailable",
    "response_stream_connection_failed": "unavailable",
    "response_stream_disconnected": "unavailable",
    "response_too_many_failed_attempts": "unavailable",
}
# For errors with no code of their own. These are Codex's words, never the model's.
_PLAN_LIMIT = "hit your usage limit"
_BY_WORDS: dict[str, Cause] = {
    rf"{_PLAN_LIMIT}|^rate limit exceeded": "usage_limit",
    r"^We.re currently experiencing high demand|^Selected model is at capacity": "unavailable",
    r"^stream disconnected|^Connection failed|^request timed out": "unavailable",
    r"workspace routing discovery (?:failed|timed out)": "unavailable",
    r"workspace routing discovery unauthorized": "credential",
    r"^Your access token could not be refreshed": "credential",
}
_NO_CREDIT = r"^Quota exceeded|^To use Codex with your ChatGPT plan|^Your workspace is out of credits"
_RESET = r"[Tt]ry again at (?:(\w{3} \d\d?)\w\w, (\d{4}) )?(\d\d?:\d\d [AP]M)"


def windows_in(limits: Json, at: float) -> list[QuotaUsed]:
    """The windows, given the wall time of their row. Only a plan has any."""
    scope = text(limits.get("limit_id")).removeprefix("codex").strip("_")[:40]
    found = []
    for name, usual in _USUAL_MINUTES.items():
        window = table(limits, name)
        if (used := amount(window.get("used_percent"))) is not None:
            reset_at, left = amount(window.get("resets_at")), amount(window.get("resets_in_seconds"))
            if reset_at is None and left is not None:
                reset_at = at + left
            minutes = amount(window.get("window_minutes")) or usual
            found.append(QuotaUsed("codex", minutes * 60, used / 100, reset_at, scope))
    return found


def billing_in(limits: Json) -> BillingKind | None:
    """How the next request is billed, if on a plan. Once a window is full, a plan with credits spends those."""
    if not (windows := windows_in(limits, 0.0)):
        return "unconfirmed" if limits.get("plan_type") else None
    is_full = any(window.share >= 1 for window in windows)
    return "overage" if is_full and table(limits, "credits").get("has_credits") is not False else "subscription"


def refusal(error: Json, limits: Json, at: float) -> Refused | None:
    """The refusal in a turn's `error`, given the latest `rate_limits` and the wall time at which it came.

    It quotes nothing, since a provider's message may hold the key that it refused.
    """
    message, info = text(error.get("message"))[:2000], error.get("codex_error_info")
    code = next(iter(info), "") if isinstance(info, dict) else text(info)
    if unset := re.match(r"Missing environment variable: `?(\w+)", message):
        return Refused("credential", f"codex has no credential. Set {unset[1]}")
    if re.match(_NO_CREDIT, message):  # it shares the code of a usage limit, but waiting does not cure it
        return _NO_PLAN
    if re.search(SPEND_LIMIT, f"{code} {message}"):
        return _ACCOUNT.refusal("credit", "an API key's, a project's or a workspace's spend limit")
    stated = re.search(r"(?:^|\()(?:unexpected status|exceeded retry limit, last status:) (\d{3})", message)
    if status := count(table(info, code).get("http_status_code")) or (stated and int(stated[1])):
        return _ACCOUNT.refusal(classify(status, message))
    by_words = next((cause for words, cause in _BY_WORDS.items() if re.search(words, message)), None)
    reset_at = None
    if code == "usage_limit_exceeded" or _PLAN_LIMIT in message:
        reset_at = _reset_of_full_windows(limits, at) or _reset_in_words(message, at)
    return _ACCOUNT.refusal(classify(0, message, _BY_CODE.get(code) or by_words), reset_at=reset_at)


def failure(error: Json, limits: Json, at: float) -> Refused | Rejected | None:
    """The refusal in a turn's `error`, or else its words."""
    return refusal(error, limits, at) or rejection(text(error.get("message")))


def _reset_of_full_windows(limits: Json, at: float) -> float | None:
    resets = [window.reset_at or 0 for window in windows_in(limits, at) if window.share >= 1]
    return max((reset for reset in resets if reset > at - 60), default=None)


def _reset_in_words(message: str, at: float) -> float | None:
    """The end of the minute that the message names, in local time."""
    if not (found := re.search(_RESET, message)):
        return None
    day, year, minute = found.groups()
    try:
        date = datetime.strptime(f"{day} {year}", "%b %d %Y") if year else datetime.fromtimestamp(at)
        reset = datetime.combine(date, datetime.strptime(minute, "%I:%M %p").time())
        return (reset + timedelta(minutes=1)).timestamp()
    except (ValueError, OverflowError):
        return None
