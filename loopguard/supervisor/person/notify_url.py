"""Sends the summary on stdin to an apprise URL. It is a process of its own, so that its time can be limited."""

import json
import os
import sys


def main() -> str | None:
    """Send it, and return what went wrong."""
    import apprise

    summary = json.load(sys.stdin)
    question = summary["question"] or {}
    title = f"loopguard: {summary['reason'] or 'a person is needed'} in {os.path.basename(summary['folder'])}"
    lines = [summary["message"] or question.get("text"), question.get("command"), summary["advice"]]
    if summary["lost"]:
        lines.append(summary["lost"]["message"])
    services = apprise.Apprise()
    if not services.add(os.environ["LOOPGUARD_NOTIFY_URL"]):
        return "apprise does not know this URL. Check it against apprise's list of services"
    sent = services.notify("\n".join(filter(None, lines)), title, body_format=apprise.NotifyFormat.TEXT)
    return None if sent else "the service did not take the message. Check the URL"


if __name__ == "__main__":
    sys.exit(main())
