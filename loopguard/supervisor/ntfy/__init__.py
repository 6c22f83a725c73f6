"""Questions and replies through an ntfy server. Nothing here is imported by a run that has no `ask_via`."""
