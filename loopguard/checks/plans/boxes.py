"""The places in which people put an item's box: before its text, after a label, in a status line or in a table."""

import re

from loopguard.core.plan.items import Item

# `[x](url)` is a link, and `[P]` or `[1]` a label. Kiro puts a star after the box of an optional task.
_FIRST = re.compile(r"(?P<bold>\*\*)?\[\s?(?P<mark>[xX]|[^\w\s\]]|)\ufe0f?\s?\](?![(:])(?P<star>\\?\*(?=\s))?\s*")
_TICKS = ("x", "X", "✓", "✔", "✅", "☑")
# Further on in a line, `[]` and `a[x]` are code.
_LATER = re.compile(rf"(?<![\w\]])\[([ /~!?\-{''.join(_TICKS)}])\ufe0f?\](?![(:\[])")
_LABEL = re.compile(r"(?:[^\s:`]++ ){0,2}?(?:[^\s:`]++:[*_]*|[^\s\d`]*+\d[\w.)*]*+(?: [-–—])?) (?=\[)")
_ID = re.compile(r"[*~✅ ]*(T\d+[a-z]?|\d+(?:\.\d+)+[a-z]?|\d+(?=\.))[.:]?(?:\*\*)?\s+")
_FINISHED = r"(?:done|completed?|finished|conclu[íi]d[oa])"
_STATE = re.compile(rf"(?i)\W*+(?:{_FINISHED}|to ?do|open|pending|pendente|not \w+|in.progress|blocked|skipped)?\W*")
_KEY_HEADER = re.compile(r"(?i)\W*(?:meaning|legend|symbol|marker|significado|default)\W*")

STATUS_LINE = re.compile(
    rf"(?im)^[^\w\n]{{0,20}}(?:\w+ )?(?:status|state|estado|{_FINISHED})[*_]*:[*_` ]+({_LATER.pattern}.*)"
)


def item_in(content: str) -> Item | None:
    """The item that a list item or a heading is, if its box starts it, follows a label in it or ends its line."""
    box = _FIRST.match(content)
    if box is None:
        return labelled_item(content) or _closed_by_a_box(content)
    text = content[box.end() :]
    if box["bold"]:
        text = text.replace("**", "", 1)
    return item(text, is_ticked=box["mark"] in _TICKS, is_optional=bool(box["star"]))


def labelled_item(content: str) -> Item | None:
    """The item whose box follows a label, as in `Step 1: [ ] Add X` or `T1 [ ] Add X`.

    A line of several boxes is a legend or a form, and no item.
    """
    label = _LABEL.match(content)
    box = label and _LATER.match(content, label.end())
    if not (label and box) or _LATER.search(content.partition("\n")[0], box.end()):
        return None
    rest = content[box.end() :].strip()
    return item(label[0] + ("" if _STATE.fullmatch(rest) else rest), is_ticked=box[1] in _TICKS)


def _closed_by_a_box(content: str) -> Item | None:
    text, *rest = _LATER.split(content.partition("\n")[0])
    if len(rest) == 2 and not rest[1].strip("* "):
        return item(text, is_ticked=rest[0] in _TICKS)
    return None


def is_finished(status: str) -> bool | None:
    """What the boxes of a status line say. Of several, as in `[ ] Open [x] Done`, the one for finished work counts."""
    _, *parts = _LATER.split(status)
    boxes = list(zip(parts[::2], parts[1::2], strict=True))
    if len(boxes) > 1:
        boxes = [(mark, words) for mark, words in boxes if re.match(rf"(?i)\W*{_FINISHED}\b", words)]
    return boxes[0][0] in _TICKS if boxes else None


def item_in_row(row: str, header: str) -> Item | None:
    """A row with boxes is finished when all are ticked. Its first words name it, since agents fill in later cells."""
    cells = [cell.strip() for cell in row.strip(" |>").split("|")]
    if cells[0].startswith("`[") or any(map(_KEY_HEADER.fullmatch, header.split("|"))):  # it explains the marks
        return None
    marks, texts = [], []
    for cell in cells:
        box = _LATER.match(cell, len(cell) - len(cell.lstrip("-*` ")))
        if box:
            marks.append(box[1])
        texts.append(cell[box.end() :].strip() if box else cell)
    texts = [text for text in texts if not _STATE.fullmatch(text)]
    if not marks:
        return None
    name_ends = next((at for at, text in enumerate(texts, 1) if not re.fullmatch(r"[!-~]{0,12}\d[!-~]{0,3}", text)), 1)
    found = item(" ".join(texts[:name_ends]), is_ticked=all(mark in _TICKS for mark in marks))
    return found and found._replace(details="\n".join(texts[name_ends:]))


def item(text: str, *, is_ticked: bool, is_optional: bool = False) -> Item | None:
    """The item with this text, if that names any work."""
    text = re.sub(r"<!--[^<]*?-->", "", text).strip()
    if not text or text.startswith("= "):  # `[x] = done` explains the mark
        return None
    numbered = _ID.match(text)
    is_struck_out = text.startswith("~~") and not is_ticked
    return Item(
        text[numbered.end() :] if numbered else text,
        is_ticked=is_ticked,
        is_required=not (is_optional or is_struck_out),
        id=numbered[1] if numbered else "",
    )
