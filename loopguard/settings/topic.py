"""The ntfy topic that `ask_via` names."""

import re
from typing import NamedTuple

from loopguard.core.secrets import SHORTEST
from loopguard.settings.units import Unreadable

VARIABLE = "LOOPGUARD_ASK_VIA"
_URL = r"(?i:(https?://))(?:([^\s/]*)@)?([^\s/@?#]+(?:/[^\s/?#]+)*?)/([^\s/?#]+)/?"
_LONG_NAME = 12  # a shorter name may be an ordinary word, which must not be masked wherever it stands


class Topic(NamedTuple):
    """An ntfy topic. All of it is a secret: whoever knows it can read the questions and reply to them."""

    server: str  # a URL with no credentials
    name: str
    credentials: str  # TOKEN, :TOKEN or USER:PASSWORD as the URL spells them, or nothing

    @classmethod
    def of(cls, url: str) -> "Topic":
        """Take a topic's URL apart, or raise `Unreadable`."""
        if "?" in url or "#" in url:
            raise Unreadable("a topic's URL has no ? or #")
        found = re.fullmatch(_URL, url)
        if found is None or not url.isprintable():
            raise Unreadable("it is not the URL of a topic")
        scheme, credentials, server, name = found.groups("")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise Unreadable("a topic's name has up to 64 letters, digits, - and _")
        return cls(scheme.lower() + server, name, credentials)

    @property
    def url(self) -> str:
        """Its URL, without the credentials."""
        return f"{self.server}/{self.name}"

    @property
    def address(self) -> str:
        """Its URL without the scheme, as people also type it."""
        return self.url.partition("://")[2]

    def secrets(self) -> dict[str, str]:
        """The texts to mask, each with the name to show in its place."""
        texts = [self.address, self.credentials.rpartition(":")[2]]
        if len(self.name) >= _LONG_NAME:
            texts.append(self.name)
        return {text: "ask_via" for text in texts if len(text) >= SHORTEST}
