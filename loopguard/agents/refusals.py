"""The class of a failed request, for agents that report only its HTTP status and the provider's words."""

import re

from loopguard.core.events import Refused
from loopguard.core.words import shorten

_BAD_KEY = r"(?i)API key (?:not valid|expired)|API_KEY_INVALID"  # Google answers these with 400
_NO_CREDIT = r"(?i)credit balance|insufficient[_ ](?:quota|balance|credits)|credits are depleted"
_NO_CONNECTION = r"(?i)fetch failed|ECONNRE|ENOTFOUND|EAI_AGAIN|ETIMEDOUT|(?:unable to|cannot) connect"


def by_status(agent: str, status: int, said: str, log_in: str) -> Refused | None:
    """Why `agent` could not work, if that is not the work's fault. `log_in` is the cure for a bad credential."""
    words = shorten(" ".join(said[:2000].split()), 300).rstrip(".") or "no reason given"
    if status == 402 or (status in (400, 403, 429) and re.search(_NO_CREDIT, said)):
        return Refused("credit", f"{agent}'s account has no credit ({words}). Add credit, or use another account")
    if status in (401, 403) or (status == 400 and re.search(_BAD_KEY, said)):
        return Refused("credential", f"{agent} has no valid credential ({words}). {log_in}")
    if status == 429:
        return Refused("usage_limit", f"{agent} has reached a usage or rate limit ({words})")
    if status >= 500 or status == 408 or (not status and re.search(_NO_CONNECTION, said)):
        return Refused("unavailable", f"{agent}'s provider is failing or out of reach ({words})")
    return None
