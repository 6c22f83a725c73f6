"""Plans in markdown: the checklists of Ralph loops, ralphex, spec-kit, Kiro and OpenSpec, and headings with a state."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, html_block
from markdown_it.token import Token

from loopguard.checks.plans import json_lists
from loopguard.core.plan.items import PRIORITIES, Item, PlanError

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
_PASSES_LINE = re.compile(r"(?im)^[^\w\n]{0,20}_*passes[*_` ]*:[^\w\n]*_*[ ]*(true|false|yes|no)(?![^\W_]| \w).*")
_NUMBERED = re.compile(r"[\W_]*+([^\W\d_]*+(?: [^\W\d_]++)?)[ #-]*+\d{1,3}(?!\d)")  # its group is the label

_BULLET_OF_A_BOX = re.compile(r"(?m)^[ \t]*(?:[-*+]|\d+[.)]) +(?=\[[ xX]\])")
_OPTIONAL = re.compile(r"optional|future(?: enhancements| work)?|nice to haves?|stretch goals|out of scope|non goals")
_URGENCY = re.compile(r"(critical|high|medium|low)(?:er|est)? priority\b")
_LEGEND = re.compile(r"(?:(?:task|status|state|progress|checkbox) )*legend")
_LONGEST_DETAILS = 2000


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


def read(text: str, path: Path) -> list[Item]:
    """The boxes outside code fences and comments, each group after its parts."""
    text = re.sub(r"(?m)^([ \t]*)([-*+]?)(?=\[[ xX]\](?![(:\[]|.*\[[ xX]\]))", _with_bullet, text.replace("\xa0", " "))
    text = re.sub(r"(?m)^\t+", lambda tabs: "   " * len(tabs[0]), text)  # four columns would make a list a paragraph
    tokens = _parser().parse(text)
    for token in tokens:
        _refuse_unclosed(token)
    try:
        outline = _outline(tokens, text.split("\n"))
        _apply_statuses(outline)
        _apply_tasks(outline)
        items = list(_items(outline, Item("")))
    except RecursionError:
        raise PlanError("its items are nested too deeply. Flatten them") from None
    if fenced := _fenced_plan(tokens, len(items), path):
        return fenced
    _refuse_tasks_without_state(outline, len(items))
    return items


def _fenced_plan(tokens: list[Token], boxes: int, path: Path) -> list[Item]:
    """The entries of JSON in code fences, if the file has no other items. Beside more boxes, they are an example."""
    fences = [(token.map[0] + 1, token.content) for token in tokens if token.type == "fence" and token.map]
    marked = [(line, content) for line, content in fences if '"passes"' in content]
    if boxes and (entries := sum(content.count('"passes"') for _, content in marked)) > boxes:
        raise PlanError(
            f"it has {entries} entries of JSON from line {marked[0][0]} on, and fewer boxes, so it is not clear which "
            "are the plan. Put the plan in a file of its own"
        )
    if boxes:
        return []
    if not marked and len(tokens) == len(fences) == 1 and fences[0][1].lstrip().startswith(("[", "{")):
        marked = fences
    return [item for line, content in marked for item in json_lists.read("\n" * line + content, path)]


def _with_bullet(start: re.Match[str]) -> str:
    """Add the bullet, or the space after it, that people leave out before a line's only box."""
    return f"{start[1]}{start[2] or '-'} "


def _parser() -> MarkdownIt:
    # Without "code", an indented list is a list.
    parser = MarkdownIt("commonmark", {"maxNesting": 200}).disable(["code", "reference", "inline", "text_join"])
    parser.enable("table")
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
        # An inner fence closed the outer one early. So the outer one's end opened this, which runs into the next fence.
        raise PlanError(
            f"the code fence on line {first + 1} hides items. If a fence holds another, give the outer one a fourth `"
        )
    if token.type == "html_block" and "-->" not in token.content:
        raise PlanError(f"the comment on line {first + 1} is never closed, and hides items. Close it with -->")


@dataclass
class _Node:
    """A heading or a list item, with what stands under it."""

    content: str = ""
    item: Item | None = None
    level: int = 0  # of a heading
    children: list["_Node"] = field(default_factory=list)
    # Of each status line under it: the first line of its paragraph, and whether it says finished.
    statuses: list[tuple[str, bool]] = field(default_factory=list)
    passes: bool | None = None  # what its `passes` line says

    def below(self) -> Iterator["_Node"]:
        """All that stands under it, in the file's order."""
        for child in self.children:
            yield child
            yield from child.below()

    @property
    def has_state(self) -> bool:
        return any(node.item for node in (self, *self.below()))


def _outline(tokens: list[Token], lines: list[str]) -> _Node:
    headings, list_items = [_Node()], list[_Node]()
    header = ""
    for before, token in pairwise([Token("start", "", 0), *tokens]):
        parent = (list_items or headings)[-1]
        if before.type == "list_item_open":
            list_items.append(_Node())
            parent.children.append(list_items[-1])
            parent = list_items[-1]
        if token.type == "list_item_close":
            list_items.pop()
        elif token.type == "fence":
            parent.children.append(_Node(token.content))
        elif token.type == "tr_open" and token.map:
            row = lines[token.map[0]]  # as written: after a `|` in code, the parser drops the last cell
            if before.type == "thead_open":
                header = row
            parent.children.append(_Node(row, item_in_row(row, header)))
        elif token.type == "inline" and before.type == "heading_open" and not list_items:
            heading = _Node(token.content, item_in(token.content), level=int(before.tag[1]))
            while headings[-1].level >= heading.level:
                headings.pop()
            headings[-1].children.append(heading)
            headings.append(heading)
        elif token.type == "inline" and before.type not in ("th_open", "td_open"):
            around = [headings[-1], *list_items]
            _add_paragraph(_PASSES_LINE.sub("", token.content), around)
            _add_passes(lines[slice(*token.map or (0, 0))], around)
    return headings[0]


def _add_paragraph(content: str, around: list[_Node]) -> None:
    """`around` is the heading, and then each list item, that the paragraph stands in."""
    parent = around[-1]
    # Markdown takes a box that is indented too far, or numbered from 2, for more of the paragraph above.
    first, *further = _BULLET_OF_A_BOX.split(STATUS_LINE.sub("", content).strip())
    lead = ""
    if len(around) > 1 and not (parent.content or parent.children):
        parent.item = item_in(first)
        parent.content = first and f"- {first}"
    else:
        lead = first.partition("\n")[0]
        parent.children += [_Node(line, labelled_item(line)) for line in first.splitlines()]
    parent.children += [_Node(box, item_in(box)) for box in further]
    owner = next((node for node in reversed(around) if node.content), around[0])
    for status in STATUS_LINE.finditer(content):
        if (is_ticked := is_finished(status[1])) is not None:
            owner.statuses.append((lead, is_ticked))


def _add_passes(lines: list[str], around: list[_Node]) -> None:
    """A `passes` line belongs to the heading, unless it is indented under a list item."""
    for line in lines:
        if found := _PASSES_LINE.match(line):
            owners = [node for node in around if node.content] if line.startswith(" ") else []
            owner = owners[-1] if owners else around[0]
            if owner.passes is not None or not owner.content:
                raise PlanError(
                    f"a line `{line.strip():.60}` has no heading to itself. Give each task a heading and one such line"
                )
            owner.passes = found[1].lower() in ("true", "yes")


def _series(outline: _Node) -> dict[tuple[int, str], list[_Node]]:
    """The numbered headings, by their level and their label, as `Task` is that of `Task 3`."""
    series = defaultdict(list)
    for node in outline.below():
        if node.level and (numbered := _NUMBERED.match(node.content)):
            series[node.level, numbered[1].lower()].append(node)
    return series


def _apply_tasks(outline: _Node) -> None:
    """Where headings are the tasks, boxes may be their criteria, or chores, or describe the end."""
    series = _series(outline)
    for headings in series.values():
        if any(node.passes is not None for node in headings):
            for node in headings:
                if node.passes is None and not node.has_state:  # its line was left out
                    node.passes = False
    tasks = [node for node in outline.below() if node.passes is not None]
    for task in tasks:
        _make_task(task, has_criteria=len(tasks) > 1 and all(node.passes is None for node in task.below()))
    boxes = [node for node in outline.below() if node.item and node.passes is None]
    no_work = boxes if len(boxes) < len(tasks) else []
    if any(node.has_state for label in ("task", "iteration") for node in series.get((3, label), ())):  # ralphex
        ends = [node for node in outline.below() if 0 < node.level < 3 and _name(node) == "success criteria"]
        no_work += [box for end in ends for node in end.children if not node.level for box in (node, *node.below())]
    for node in no_work:
        if not any(part.passes is not None for part in node.below()):
            node.item = node.item and node.item._replace(is_required=False)


def _make_task(task: _Node, *, has_criteria: bool) -> None:
    """Its `passes` line says whether it is finished. The boxes under it are its criteria, or else its parts."""
    criteria = []
    if has_criteria:
        for node in task.below():
            if node.item:
                criteria.append(node.item.title)
                node.item, node.content = None, ""
    named = task.item or item(task.content.removeprefix("- ").partition("\n")[0], is_ticked=False)
    task.item = named and named._replace(is_ticked=bool(task.passes), criteria=tuple(criteria))


def _refuse_tasks_without_state(outline: _Node, items: int) -> None:
    """A few boxes beside many numbered headings are chores, and to finish them is not to finish the plan.

    Headings that do not call themselves tasks may be a document's chapters, if one of them holds the boxes, or the
    agent's log, if they come after the boxes.
    """
    places = {id(node): place for place, node in enumerate(outline.below())}
    last_item = max((places[id(node)] for node in outline.below() if node.item), default=len(places))
    for (_, label), headings in _series(outline).items():
        bare = [node for node in headings if not node.has_state]
        are_tasks = label == "task" or (len(bare) == len(headings) and places[id(bare[-1])] < last_item)
        if are_tasks and len(bare) > max(items, 2):
            raise PlanError(
                f'its {len(bare)} headings such as "{bare[0].content:.60}" seem to be the work, but nothing says which '
                f"are finished. Put a line `passes: false` under each"
                + (". If its boxes are the whole plan, put them in a file of their own" if items else "")
            )


def _apply_statuses(node: _Node) -> None:
    """Make items of status lines. A single one ticks its heading or list item, if that has no box of its own."""
    name = node.content.removeprefix("- ").partition("\n")[0]
    if len(node.statuses) == 1 and name and not node.item:
        node.item = item(name, is_ticked=node.statuses[0][1])
    else:
        unnamed = f"Status of {node.item.title if node.item else name or 'the plan'}"
        node.children += [_Node("", item(lead or unnamed, is_ticked=tick)) for lead, tick in node.statuses]
    for child in node.children:
        _apply_statuses(child)


def _items(parent: _Node, above: Item) -> Iterator[Item]:
    """`above` has the section, the priority and `is_required` that the headings and groups above give to an item."""
    for node in _nested_by_number(parent.children):
        given = _under_heading(node, above) if node.level else above
        if node.item:
            item = node.item._replace(
                section=above.section,
                priority=given.priority,
                is_required=node.item.is_required and given.is_required,
                details="\n".join(filter(None, [node.item.details, *_prose(node)])).strip()[:_LONGEST_DETAILS],
            )
            parts = list(_items(node, item._replace(section=item.title)))
            yield from parts
            yield item._replace(is_group=any(part.is_required for part in parts))
        else:
            yield from _items(node, given)


def _name(heading: _Node) -> str:
    return " ".join(re.findall(r"[^\W\d_]+", heading.content.partition("(")[0].lower()))


def _under_heading(heading: _Node, above: Item) -> Item:
    name = _name(heading)
    if urgency := _URGENCY.match(name):
        above = above._replace(priority=PRIORITIES[urgency[1]])
    if _OPTIONAL.fullmatch(name):
        above = above._replace(is_required=False)
    if _LEGEND.fullmatch(name):
        heading.children = [node for node in heading.children if node.level]
    return above._replace(section=heading.content)


def _nested_by_number(nodes: list[_Node]) -> list[_Node]:
    """Kiro often writes task 2.1 after task 2 with no indent."""
    top: list[_Node] = []
    for node in nodes:
        group = top[-1].item if top else None
        if group and group.id and node.item and node.item.id.startswith(f"{group.id}."):
            top[-1].children.append(node)
        else:
            top.append(node)
    return top


def _prose(parent: _Node) -> Iterator[str]:
    """What is written under an item, but for its parts."""
    for node in parent.children:
        if not node.item:
            yield node.content
            yield from _prose(node)
