"""The one classifier of failed model requests: whether to wait, to call a person, or to blame the work."""

import re
from typing import Literal, NamedTuple

from loopguard.core.events import Refused, Rejected
from loopguard.core.words import shorten

Cause = Literal["credit", "credential", "usage_limit", "unavailable"]

_BAD_KEY = r"(?i)API key (?:not valid|expired)|API_KEY_INVALID"  # Google answers these with 400
_DISABLED = (
    r"(?i)\b(?:organi[sz]ation|account|workspace|project|allocation)\b[^.]{0,40}"
    r"\b(?:disabled|suspended|deactivated|archived|not active)\b"
    r"|disabled organi[sz]ation|account_deactivated|billing_not_active"
)
_NO_CREDIT = r"(?i)credit[_ ]balance|insufficient[_ ](?:quota|balance|credits)|credits are depleted"
# A limit on an account's dollars lasts for the month, unless a person raises it. It comes as a 400 or as a 429.
SPEND_LIMIT = (
    r"(?i)reached your (?:specified )?(?:workspace )?API usage limits|spend(?:ing)?[_ ](?:limit|cap)"
    r"|organization_usage_limit_exceeded|billing[_ ]hard[_ ]limit"
)
_NO_CONNECTION = r"(?i)fetch failed|ECONNRE|ENOTFOUND|EAI_AGAIN|ETIMEDOUT|(?:unable to|cannot) connect"


def classify(status: int, said: str, *named: Cause | None) -> Cause | None:
    """Why a request failed, or None if the request itself was at fault.

    `status` is its HTTP status, or 0. `said` is the provider's text, never a model's. `named` holds the causes that
    the agent's own error codes stand for. Where they differ, a cause that needs a person wins.
    """
    about_the_account = said if status in (0, 400, 403, 429) else ""
    if "credit" in named or status == 402 or re.search(_NO_CREDIT, about_the_account):
        return "credit"
    if re.search(SPEND_LIMIT, about_the_account):
        return "credit"
    if "credential" in named or status in (401, 403) or (status == 400 and re.search(_BAD_KEY, said)):
        return "credential"
    if re.search(_DISABLED, about_the_account):
        return "credential"
    if "usage_limit" in named or status == 429:
        return "usage_limit"
    if "unavailable" in named or status >= 500 or status == 408 or (not status and re.search(_NO_CONNECTION, said)):
        return "unavailable"
    return None


def rejection(said: str) -> Rejected | None:
    """The event for a failed request that has no known cause, if the provider said anything."""
    return Rejected(shorten(said, 400)) if said.strip() else None


def needs_a_person(refused: Refused) -> bool:
    """Whether trying again is pointless."""
    return refused.cause in ("credential", "credit")


class Account(NamedTuple):
    """Whose requests fail, and the cure for a bad credential."""

    agent: str
    log_in: str

    def failure(self, status: int, said: str) -> Refused | Rejected | None:
        """The event for a request that failed. Without a status, the words may not be the provider's."""
        return self.refusal(classify(status, said), said) or rejection(said if status else "")

    def refusal(self, cause: Cause | None, said: str = "", reset_at: float | None = None) -> Refused | None:
        """The event for a cause. It quotes `said`, if there is any. `reset_at` is when a usage limit ends."""
        words = shorten(said, 300).rstrip(".")
        agent = self.agent
        quote = f" ({words})" if words else ""
        match cause:
            case "credit" if re.search(SPEND_LIMIT, said):
                return Refused(cause, f"{agent}'s account is at its spending limit{quote}. Raise that at the provider")
            case "credential" if re.search(_DISABLED, said):
                return Refused(cause, f"{agent}'s account is disabled{quote}. Ask its owner, or use another account")
            case "credit":
                return Refused(cause, f"{agent}'s account has no credit{quote}. Add credit, or use another account")
            case "credential":
                return Refused(cause, f"{agent} has no valid credential{quote}. {self.log_in}")
            case "usage_limit":
                return Refused(cause, f"{agent} has reached a usage or rate limit{quote}", reset_at)
            case "unavailable":
                return Refused(cause, f"{agent}'s provider is failing or out of reach{quote}")
        return None
