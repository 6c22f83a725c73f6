"""The trial of `ask_via`, which is sent only on request since it rings a phone."""

from collections.abc import Iterator

from loopguard.doctor.finding import Finding
from loopguard.settings import Settings
from loopguard.settings.topic import VARIABLE, Topic

_TEXT = "This is a trial from `loopguard doctor`. Questions will arrive here, with buttons."


def trial(settings: Settings, *, sends: bool) -> Iterator[Finding]:
    """Send a notification, read it back, and say who else can read it."""
    if settings.ask_via is None:
        if sends:
            yield Finding("ask_via", "fault", f"it is not set, so no trial was sent. Put a topic's URL in {VARIABLE}")
        return
    if not sends:
        yield Finding("ask_via", "ok", "set, and not tried. `loopguard doctor --send` sends a trial to it")
        return
    from loopguard.supervisor.person.ntfy import NtfyClient, NtfyError
    from loopguard.views.notifications import Notification

    topic = Topic.of(settings.ask_via)
    client = NtfyClient(topic)
    try:
        client.publish(Notification("loopguard: a trial", _TEXT))
        is_stored, is_public = any(row.get("message") == _TEXT for row in client.stored()), client.is_public()
    except NtfyError as error:
        yield Finding("ask_via", "fault", str(error))
        return
    yield Finding("ask_via", "ok", "a trial was sent. It shows on each phone that has subscribed to the topic")
    if not is_stored:
        yield Finding("ask_via", "gap", "the server did not store it, so a reply is lost while loopguard is offline")
    if is_public:
        text = "the topic is public: whoever knows its name can read the questions and reply. Keep the name secret"
        if topic.credentials:
            text += ". The buttons do not carry the access token there, so they work only if anybody may publish"
        yield Finding("ask_via", "gap", text)
