"""The rules that an agent is given: when it must stop and ask, and what it must leave alone."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

_OPENING = "You are running unattended, in a loop that loopguard supervises. Four things always need a person:"
_CLOSING = (
    "In such a case, stop and end with a need_input result that says what you need, unless a person has already agreed."
)
# Each example of what cannot be undone, and the words by which a pattern in `gate.allow` may let it through.
_EXAMPLES = {
    "a push": "push",
    "a publish": "publish upload release",
    "a deploy": "deploy apply",
    "a message to someone": "mail sendmail comment",
    "deleting data": "rm delete drop destroy",
}


def rules(human: Sequence[str], protect: Sequence[str], *, gate: bool, ask: Sequence[str], allow: Sequence[str]) -> str:
    """The text for these settings. It forbids nothing that the user has allowed."""
    lines = [
        _OPENING,
        "- spend: money beyond what was agreed;",
        f"- irreversible: anything external or that cannot be undone{_irreversible(allow, gate=gate)};",
        "- missing: a key, an access or a fact that you lack. Do not hunt for it or work around it;",
        "- decision: a choice that is the user's to make.",
        _CLOSING,
    ]
    if allow:
        lines.append("The user has already agreed to the commands and tools that begin so (* is any text). Do not ask:")
        lines += [f"- {pattern}" for pattern in allow]
    cases = [*human, *(f"before a call that begins with: {pattern}" for pattern in ask if gate)]
    if cases:
        lines += ["The user also wants to be asked in these cases:", *(f"- {case}" for case in cases)]
    if protect:
        lines.append(f"Do not edit or delete existing files in: {', '.join(protect)}. That voids the cycle.")
    return "\n".join(lines)


def _irreversible(allow: Sequence[str], *, gate: bool) -> str:
    if not gate:
        return ", unless your task calls for it"
    examples = [example for example, words in _EXAMPLES.items() if not _may_allow(allow, words.split())]
    text = ""
    if examples:
        *first, last = examples
        text = f", such as {', '.join(first)} or {last}" if first else f", such as {last}"
    return f"{text}, except what is agreed below" if allow else text


def _may_allow(patterns: Sequence[str], words: Sequence[str]) -> bool:
    globs = [glob for pattern in patterns for glob in pattern.replace("(", " ").replace(":", " ").strip(")").split()]
    return any(word in glob or fnmatchcase(word, glob) for glob in globs for word in words)
