"""Markdown checklists, with the headings and ids that ralph-claude-code, ralphex, spec-kit and OpenSpec give them."""

import re
from collections.abc import Iterator
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, html_block
from markdown_it.token import Token

from loopguard.checks.plans.fields import PRIORITIES, PlanError
from loopguard.core.plan_items import Item

# `[x](url)` is a link, and `[P]` or `[1]` a label.
_BOX = re.compile(r"\[\s?([xX]|[^\w\s\]]|)\ufe0f?\s?\](?![(:])\*?\s*")
_BULLET_OF_A_BOX = re.compile(r"(?m)^[ \t]*(?:[-*+]|\d+[.)]) +(?=\[[ xX]\])")
_TICKS = ("x", "X", "✓", "✔", "✅")
_ID = re.compile(r"(?:\*\*)?(T\d+[a-z]?|\d+(?:\.\d+)+[a-z]?)[.:]?(?:\*\*)?\s+")
_OPTIONAL = ("optional", "future", "future enhancements", "nice to have")
_LONGEST_DETAILS = 2000


def read(text: str) -> list[Item]:
    """The boxes outside code fences and comments."""
    text = re.sub(r"(?m)^([ \t]*[-*+])\xa0?(?=\[[ xX]\])", r"\1 ", text)  # people leave out the space
    text = re.sub(r"(?m)^\t+", lambda tabs: "   " * len(tabs[0]), text)  # four columns would make a list a paragraph
    tokens = _parser().parse(text)
    for token in tokens:
        _refuse_unclosed(token)
    return list(_items(tokens))


def _parser() -> MarkdownIt:
    # Without "code", an indented list is a list.
    parser = MarkdownIt("commonmark", {"maxNesting": 200}).disable(["code", "reference", "inline", "text_join"])
    parser.block.ruler.at("html_block", _comment, {"alt": ["paragraph", "blockquote"]})
    return parser


def _comment(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Only a comment hides boxes. Other HTML, such as `<details>`, is put around real ones."""
    is_comment = state.src.startswith("<!--", state.bMarks[start] + state.tShift[start])
    return is_comment and html_block(state, start, end, silent)


def _refuse_unclosed(token: Token) -> None:
    """A fence or a comment that never ends would silently hide the rest of the plan."""
    if token.type not in ("fence", "html_block") or token.map is None or not _BULLET_OF_A_BOX.search(token.content):
        return
    first, end = token.map
    if token.type == "fence" and len(token.content.removesuffix("\n").split("\n")) == end - first - 1:
        raise PlanError(f"the code fence on line {first + 1} is never closed, and hides items. Close it")
    if token.type == "fence" and not token.info and re.search(rf"(?m)^[ \t]*{token.markup}\w", token.content):
        raise PlanError(  # it was meant to close a fence that an inner one has closed, and ends at the next one's end
            f"the code fence on line {first + 1} hides items. If a fence holds another, give the outer one a fourth `"
        )
    if token.type == "html_block" and "-->" not in token.content:
        raise PlanError(f"the comment on line {first + 1} is never closed, and hides items. Close it with -->")


class _ListItem:
    """A list item whose end has not come yet."""

    def __init__(self, item: Item | None) -> None:
        self.item = item
        self.details: list[str] = []
        self.has_boxes = False


def _items(tokens: list[Token]) -> Iterator[Item]:
    headings: dict[str, str] = {}  # by tag: those above the current line
    enclosing: list[_ListItem] = []
    starts_list_item = False
    for before, token in pairwise(tokens):
        box = next((each for each in reversed(enclosing) if each.item), None)
        if token.type == "inline":
            # Markdown takes a box that is indented too far, or numbered from 2, for more of the paragraph above.
            token.content, *swallowed = _BULLET_OF_A_BOX.split(token.content)
            yield from filter(None, (_item(text, list(headings.values())) for text in swallowed))
        if token.type == "list_item_open":
            enclosing.append(_ListItem(None))
            starts_list_item = True
        elif token.type == "list_item_close":
            ended, starts_list_item = enclosing.pop(), False
            if ended.item:
                details = "\n".join(ended.details)[:_LONGEST_DETAILS]
                yield ended.item._replace(details=details, is_group=ended.has_boxes)
        elif token.type == "inline" and starts_list_item and (item := _item(token.content, list(headings.values()))):
            if box and box.item:
                item, box.has_boxes = item._replace(section=box.item.title), True
            enclosing[-1].item, starts_list_item = item, False
        elif token.type == "inline" and before.type == "heading_open" and not enclosing:
            headings = {tag: text for tag, text in headings.items() if tag < before.tag} | {before.tag: token.content}
        elif token.type in ("inline", "fence"):
            if box:
                box.details.append(f"- {token.content}" if starts_list_item else token.content)
            starts_list_item = False


def _item(content: str, headings: list[str]) -> Item | None:
    box = _BOX.match(content)
    text = re.sub(r"<!--[^<]*?-->", "", content[box.end() :]).strip() if box else ""
    if not box or not text:
        return None
    names = [" ".join(re.findall(r"[^\W\d_]+", heading.lower())) for heading in headings]
    urgencies = [name.removesuffix(" priority") for name in names if name.endswith(" priority")]
    numbered = _ID.match(text)
    return Item(
        text[numbered.end() :] if numbered else text,
        is_ticked=box[1] in _TICKS,
        is_required=not any(name in _OPTIONAL for name in names),
        id=numbered[1] if numbered else "",
        section=headings[-1] if headings else "",
        priority=PRIORITIES.get(urgencies[-1], 0) if urgencies else 0,
    )
