"""Each plan format, as its own tools write it and as people save it."""

import json
import sys

import pytest

from loopguard.checks.plans import PlanError, read_plan
from loopguard.core.plan.tracking import Plan

CHECKLIST = """\
- [x] Read the café's menu
- [ ] Parse it
  - [X] prices
  - [/] naïve names
    keep their accents
* [~] Print it
+ [-] Send it

1. [ ] Ship it
"""
ITEMS = [
    ("Read the café's menu", True),
    ("prices", True),
    ("naïve names keep their accents", False),
    ("Parse it", False),
    ("Print it", False),
    ("Send it", False),
    ("Ship it", False),
]
STORY = {
    "id": "US-1",
    "title": "Añadir",
    "acceptanceCriteria": ["It adds"],
    "priority": 2,
    "passes": False,
    "notes": "",
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="PLAN.md"):
        content = content if isinstance(content, str | bytes) else json.dumps(content, indent=2, ensure_ascii=False)
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_plan(tmp_path / name)

    return read


def planned(items):
    plan = Plan("PLAN.md")
    plan.read(plan.splice_to(items, by_user=True))
    return plan


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("  ", "\t"),
        lambda text: "# Plan\n\n" + "".join(f"\t{line}\n" for line in text.splitlines()),
        lambda text: "My plan\nfor tonight:\n" + text,
        lambda text: "---\ntitle: Plan\n---\n" + text.rstrip(),
        lambda text: "<details><summary>Plan</summary>\n" + text + "\n</details>\n",
        lambda text: text.replace("- [ ]", "-[ ]").replace("1. [ ]", "1. []"),
        lambda text: text.replace("* [~]", "[ ]").replace("- [x] Read the", "- **[x] Read** the"),
        lambda text: text.replace("[ ]", "[\xa0]").replace("\n", "  \n"),
    ],
)
def test_a_checklist_as_people_save_it(read, saved):
    assert [(item.title, item.is_ticked) for item in read(saved(CHECKLIST))] == ITEMS


def test_a_box_that_markdown_takes_for_part_of_a_paragraph_is_still_an_item(read):
    items = read("Phase two:\n4. [ ] Four\n\n- [x] Five\n          - [ ] Six\n")
    assert {item.title: item.is_ticked for item in items} == {"Four": False, "Five": True, "Six": False}


@pytest.mark.parametrize(
    ("text", "titles"),
    [
        ("| # | Task | Done | Notes |\n|-|-|-|-|\n| 1 | Print it | BOX | STATE |", ["1 Print it"]),
        ("| Status | Task |\n|:-:|-|\n| BOX STATE | Imprimé |\n| - BOX | Fax |", ["Imprimé", "Fax"]),
        ("Task | Built | Tested\n-|-|-\nPrint | [x] | `BOX`", ["Print"]),
        ("| Task | Owner |\n|-|-|\n| BOX Print | me |\n- BOX Fax", ["Print", "Fax"]),
        ("### Print\nStatus: BOX STATE\nPriority: 1\n### Fax\n- **Status:** BOX\n- File: a.py", ["Print", "Fax"]),
        ("### Print\n**Status**: [ ] Started | BOX Complete\n- BOX in colour", ["in colour", "Print"]),
        ("1. Print\n   - Status: BOX\n2. Fax\n   Done: BOX", ["Print", "Fax"]),
        ("**Print**\nStatus: BOX\n\n**Fax**\nStatus: BOX STATE", ["**Print**", "**Fax**"]),
        ("- BOX Print\n  Status: BOX STATE", ["Status of Print", "Print"]),
        ("### Step 1: BOX Print\n### Fax BOX\n## More\nTests: BOX STATE", ["Step 1: Print", "Fax", "Tests:"]),
        ("### 1. BOX Print\n### Task 2 - BOX Fax\n## More\n- T3 BOX Mail", ["1 Print", "Task 2 - Fax", "T3 Mail"]),
        ("| Task | Done |\r\n|-|-|\r\n| Print `a | b` | BOX |", ["Print `a"]),
    ],
    ids=range(12),
)
def test_a_box_in_a_table_or_after_a_label_is_an_item_with_one_name_open_or_ticked(read, text, titles):
    for box, state in (("[ ]", "Not started"), ("[x]", "Done")):
        items = read("- [x] Read\n\n## Next\n" + text.replace("BOX", box).replace("STATE", state))
        assert [(item.title, item.is_ticked) for item in items[1:]] == [(title, box == "[x]") for title in titles]


def test_legends_forms_and_code_in_tables_and_lines_are_no_items(read):
    text = """
| Status | Description |
|-|-|
| [ ] | Not started |
| `[ ]` | Nobody has begun |

| Mark | Meaning |
|-|-|
| [ ] | Offen |

| Field | Type |
|-|-|
| tags | [] |

Status: [ ] Approved [ ] Rejected
Legend: [ ] open, [x] done
Returns: []
- Change `[ ]` to `[x]`
- Read rows[x]
- [ ] Real
## Future
Status: [ ]
"""
    assert [item.title for item in read(text) if item.is_required] == ["Real"]


def test_examples_dates_links_and_labels_are_no_boxes(read):
    text = """
```md
- [ ] in a fence
```
<!--
- [ ] in a comment
-->
- [2026-01-29] a date
- [x](https://example.com) a link
- [P] a label

[ ] open, [x] done

- [ ]
- [ ] Real <!-- id: 4 -->
  ~~~
  - [ ] in its fence
  ~~~
"""
    assert [item.title for item in read(text)] == ["Real"]


def test_a_fix_plan_goes_by_priority_and_needs_no_optional_item(read):
    text = """
## Low Priority
- [ ] Polish
## High Priority
- [ ] Core
## 💡 Nice to Have:
- [ ] Themes
### Later
- [ ] Plugins
## Optional arguments
- [ ] Parse them
"""
    plan = planned(read(text))
    assert (plan.total, plan.next.item.title) == (3, "Core")


@pytest.mark.parametrize(
    ("text", "done", "total", "first"),
    [
        ("- [ ] 1. Store\n- [ ]* 1.1 Fuzz it\n- [ ] 1.2 Write it\n- [ ] 10. Ship", 0, 3, "1.2 Write it"),
        ("### [x] Read\n- [x] bytes\n### [ ] Print\nIn colour.", 2, 3, "Print"),
        ("## [ ] Print\n- [ ] in colour", 0, 2, "in colour"),
        ("- [x] ~~Read~~\n- [ ] ~~Fax~~ (dropped)\n  - [ ] dial\n- [ ] Print", 1, 2, "Print"),
        ("## Status legend\n- [ ] Open\n- [x] Done\n## Chart legend\n- [ ] Print", 0, 1, "Print"),
        ("Marks:\n- [ ] = open\n- [x] = done\n\n- [ ] Print", 0, 1, "Print"),
        ("## Lower priority\n- [ ] Fax\n## Medium\n- [ ] Mail\n## High Priority: core\n- [ ] Print", 0, 3, "Print"),
        ("## Phase 1\n- [ ] Read\n## Phase 2 (high priority)\n- [ ] Print", 0, 2, "Read"),
        ("## Future work (v2)\n- [ ] Fax\n## Out of scope\n- [ ] Mail\n## Tests (optional)\n- [ ] Unit", 0, 1, "Unit"),
        ("- Output\n  - [ ] Print\n  ```\n  [ ] an example\n  ```", 0, 1, "Print"),
    ],
    ids=range(10),
)
def test_shapes_of_checklists(read, text, done, total, first):
    plan = planned(read(text))
    assert (plan.done, plan.total, plan.next.item.title) == (done, total, first)


@pytest.mark.parametrize(
    ("field", "finished", "still_open"),
    [
        ("passes", True, None),
        ("complete", True, False),
        ("status", "done", "not done"),
        ("status", "Completed", "in_progress"),
        ("status", "passing", "blocked"),
    ],
)
@pytest.mark.parametrize(
    "wrapped",
    [
        lambda entries: entries,
        lambda entries: {"stories": entries, "risks": [{"name": "Time", "status": "open"}]},
        lambda entries: {"backlog": entries, "features": ["fast"]},
        lambda entries: {"prd": {"features": entries}},
        lambda entries: {"phases": [{"name": "One", "tasks": entries}]},
    ],
)
def test_shapes_of_json_lists(read, wrapped, field, finished, still_open):
    entries = [
        {"id": "A", "name": "Read", field: finished},
        {"id": "B", "name": "Send", field: still_open, "depends_on": ["C"]},
        {"id": "C", "name": "Print", field: still_open, "acceptance": ["In colour"]},
        {"id": "D", "name": "Fax", "status": "deferred"},
    ]
    plan = planned(read(wrapped(entries), "prd.json"))
    assert (plan.done, plan.total, plan.next.item.title, plan.next.item.criteria) == (1, 3, "C Print", ("In colour",))


def test_a_story_with_no_priority_comes_after_the_numbered_ones(read):
    stories = [{"title": "None"}, {"title": "Two", "priority": "P2"}, {"title": "One", "priority": "P1"}]
    assert planned(read({"userStories": stories}, "prd.json")).next.item.title == "One"


def test_a_ralphex_plan_is_followed_into_completed(read, tmp_path):
    (item,) = read("### Task 2a: Store\n- [x] write tests\n  - cover errors\n", "plans/completed/p.md")
    assert read_plan(tmp_path / "plans/p.md") == [item]
    assert (item.section, item.details) == ("Task 2a: Store", "- cover errors")


def test_an_openspec_change_is_followed_into_the_archive(read, tmp_path):
    items = read("- [x] 1.1 Add it\n", "changes/archive/2026-01-29-add-it/tasks.md")
    assert read_plan(tmp_path / "changes/add-it/tasks.md") == items


@pytest.mark.parametrize("name", ["features", "stories", "tasks"])
def test_a_list_with_passes_may_have_any_name(read, name):
    feature = {"name": "Chat", "status": "todo", "passes": True, "steps": [{"text": "Open it", "passed": False}]}
    (item,) = read({"project": "p", name: [feature]}, "feature_list.json")
    assert (item.title, item.is_ticked, item.criteria) == ("Chat", True, ("Open it",))


def test_spec_kit_and_openspec_items_have_ids(read):
    items = read("## Phase 3 (Priority: P1)\n- [ ] T012 [P] [US1] Model\n## 1. Setup\n- [ ] 1.2 Add it\n")
    assert [(item.id, item.text) for item in items] == [("T012", "[P] [US1] Model"), ("1.2", "Add it")]


def test_stories_go_by_priority_once_what_they_depend_on_is_done(read):
    urgent = STORY | {"id": "US-2", "title": "Urgent", "priority": 1}
    text = "\ufeff" + json.dumps({"userStories": [STORY, urgent]}, indent="\t").replace("\n", "\r\n")
    assert planned(read(text, "prd.json")).next.item.title == "US-2 Urgent"
    first = planned(read({"userStories": [STORY, urgent | {"dependsOn": ["US-1"]}]}, "prd.json")).next.item
    assert (first.title, first.criteria) == ("US-1 Añadir", ("It adds",))


def test_a_feature_list(read):
    features = [{"category": "ui", "description": f"F{n}", "steps": ["Open"], "passes": n == 0} for n in range(3)]
    plan = planned(read(features, "feature_list.json"))
    assert (plan.done, plan.total, plan.next.item.title, plan.next.item.criteria) == (1, 3, "F1", ("Open",))


def test_taskmaster_tags_statuses_subtasks_and_mixed_ids(read, tmp_path):
    subtasks = [{"id": 1, "title": "b", "status": "pending", "dependencies": [2]}, {"id": 2, "title": "a"}]
    tasks = [
        {"id": 1, "title": "Late", "status": "pending", "dependencies": ["2"], "priority": "high"},
        {"id": "2", "title": "Group", "status": "in-progress", "dependencies": [3], "subtasks": subtasks},
        {"id": 3, "title": "Old", "status": "completed", "subtasks": [{"id": 1, "title": "c", "status": "pending"}]},
        {"id": 4, "title": "No", "status": "cancelled", "subtasks": [{"id": 1, "title": "d", "status": "pending"}]},
    ]
    file, name = {"other": {"tasks": tasks[:1]}, "master": {"tasks": tasks}}, ".taskmaster/tasks/tasks.json"
    plan = planned(read(file, name))
    assert (plan.done, plan.total, plan.next.item.title) == (2, 6, "2.2 a")
    (tmp_path / ".taskmaster/state.json").write_text('{"currentTag": "other"}')
    assert len(read(file, name)) == 1


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("PLAN.md", "# Plan\n- no box\n", r"no item.*- \[ \]"),
        ("PLAN.md", "- [ ] a\n- [ ] café\n".encode("latin-1"), "line 2 is not UTF-8"),
        ("PLAN.md", "- [ ] a\n".encode("utf-16"), "Save the file as UTF-8"),
        ("PLAN.md", "- [ ] a\n\n```\n- [ ] b", "fence on line 3"),
        ("PLAN.md", "- [ ] a\n\n<!-- b\n- [ ] c\n", "comment on line 3"),
        ("prd.json", '{\n"userStories": [,]}', "line 2, column 17"),
        ("prd.json", {"userStories": [STORY | {"passes": "false"}]}, "entry 1 of `userStories` has `passes`"),
        ("prd.json", {"userStories": [STORY, {"passes": True}]}, "entry 2 .* no `title`"),
        ("prd.json", {"userStories": {}}, "is no list"),
        ("prd.json", {"stories": 1}, "no known format"),
        ("prd.json", "[" * 100_000, "too deep"),
        ("prd.json", [{"description": "a", "complete": "no"}], "has `complete` as 'no'"),
        ("PLAN.md", "```md\n```sh\nls\n```\n```\n- [ ] a\n```sh\nls\n```\n- [ ] b", "fence on line 5 hides"),
        ("tasks.json", {"a": {"tasks": []}, "b": {"tasks": []}}, "use-tag"),
    ],
    ids=range(14),
)
def test_what_cannot_be_read_names_the_place_and_the_cure(read, name, content, cause):
    with pytest.raises(PlanError, match=cause):
        read(content, name)


def test_reading_and_matching_take_linear_work(read):
    def calls(count):
        made = 0

        def note(*_):
            nonlocal made
            made += 1

        lines = [f"- [ ] Write tests{f' for part {n}' * (n % 2)}" for n in range(count)]
        sys.setprofile(note)
        try:
            plan = planned(read("\n".join(lines)))
            reordered = "# Done\n" + "\n".join(f"{line} (noted)" for line in reversed(lines))
            plan.read(plan.splice_to(read(reordered), by_user=False))
        finally:
            sys.setprofile(None)
        assert plan.total == count
        return made

    calls(10)
    assert calls(1000) < 11 * calls(100)


def bead(name, status="open", links=(), **fields):
    links = [{"issue_id": name, "depends_on_id": other, "type": kind} for kind, other in links]
    return {"id": name, "title": f"Do {name}", "status": status, "priority": 2, "dependencies": links} | fields


def test_beads_go_by_what_blocks_them_and_only_work_is_required(read):
    lines = [
        bead("epic", links=[("blocks", "base")], issue_type="epic", priority=0),
        bead("child", links=[("parent-child", "epic")], priority=0),
        bead("base", "in_progress", [("discovered-from", "child")], acceptance_criteria="It stands"),
        bead("old", "closed"),
        bead("gone", "tombstone"),
        bead("later", "deferred"),
        bead("note", "pinned"),
        bead("mail", issue_type="message"),
        {"_type": "memory", "key": "hint", "value": "Beware"},
    ]

    def after(*closed):
        rows = [row | {"status": "closed"} if row.get("id") in closed else row for row in lines]
        return planned(read("".join(f"{json.dumps(row)}\r\n" for row in rows), ".beads/issues.jsonl"))

    plan = after()
    assert (plan.done, plan.total, plan.next.item.title, plan.next.item.criteria) == (
        1,
        4,
        "base Do base",
        ("It stands",),
    )
    assert [after(*closed).next.item.id for closed in (["base"], ["base", "child"])] == ["child", "epic"]


CHORES = "## Before the release\n" + "".join(f"- [ ] Chore {n}\n" for n in range(4))


@pytest.mark.parametrize(
    "body",
    [
        "Print it.\n\n**passes:** STATE",
        "- Category: ui\n- passes: STATE",
        "- **Passes**: `STATE`\n- Criteria:\n  - [ ] In colour",
        "- [ ] In colour\n**Passes:** STATE (checked by hand)",
    ],
)
def test_headings_with_a_passes_line_are_the_plan_and_a_few_boxes_are_not(read, body):
    tasks = (f"## Task {n}: Part {n}\n{body.replace('STATE', str(n < 3).lower())}\n\n" for n in range(1, 22))
    plan = planned(read("# Plan\n" + "".join(tasks) + CHORES))
    assert (plan.done, plan.total, plan.next.item.title) == (2, 21, "Task 3: Part 3")
    assert plan.next.item.criteria == (("In colour",) if "[ ]" in body else ())


@pytest.mark.parametrize(
    ("text", "required"),
    [
        ("## 1. Read\npasses: true\n## 2. Print\nIn colour.", ["1 Read", "2 Print"]),
        ("## Read\npasses: true\n## More\n- [ ] Print\n- [ ] Fax", ["Read", "Print", "Fax"]),
        ("# Plan\n1. Read\n   - passes: true\n2. Print\n   passes: false", ["Read", "Print"]),
        ("# Plan\n- [ ] Print\n\nPasses: no test yet", ["Print"]),
        (
            "### Task 1: Output\n- [ ] Print\n## Success criteria\n- [ ] It is fast\n## More\n- [ ] Fax",
            ["Print", "Fax"],
        ),
        ("## Success criteria\n- [ ] It is fast", ["It is fast"]),
        ("## 1. Aim\n## 2. Users\n## 3. Risks\n## 4. Design\n## 5. Work\n- [ ] Print", ["Print"]),
        ("- [ ] Print\n## Log\n### Iteration 1\n### Iteration 2\n### Iteration 3", ["Print"]),
        ('- [ ] Print\n```json\n[{"title": "An example", "passes": false}]\n```', ["Print"]),
    ],
    ids=range(9),
)
def test_which_headings_and_boxes_are_required(read, text, required):
    assert [item.title for item in read(text) if item.is_required] == required


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("PLAN.md", "".join(f"## Task {n}: Part\n" for n in range(21)) + CHORES, '21 headings such as "Task 0: Part"'),
        ("PLAN.md", "".join(f"### {n}. Part\n" for n in range(21)) + CHORES, "passes: false.*file of their own"),
        ("PLAN.md", "## US-001 Read\n## US-002 Print\n## US-003 Fax\n", "`passes: false` under each$"),
        ("PLAN.md", "# Plan\n**Read**\npasses: true\n\n**Print**\npasses: false", "no heading to itself"),
        ("PLAN.md", f"```json\n{json.dumps([STORY] * 5)}\n```\n{CHORES}", "5 entries of JSON from line 1"),
        ("tasks.yaml", "tasks:\n  - title: Print\n    passes: false\n", "it is YAML, which is not read"),
        ("issues.jsonl", f"{json.dumps(bead('a'))}\n<<<<<<< HEAD\n", "line 2 is no JSON object"),
        ("prd.json", 'Here:\n```json\n{\n"userStories": [,]}\n```', "line 4, column 17"),
    ],
    ids=range(8),
)
def test_a_plan_that_would_be_misread_is_refused(read, name, content, cause):
    with pytest.raises(PlanError, match=cause):
        read(content, name)


@pytest.mark.parametrize("name", ["prd.json", "PLAN.md"])
@pytest.mark.parametrize("saved", ["JSON", "```json\nJSON\n```\n", "# Plan\r\n\r\n```\r\nJSON\r\n```\r\nGood luck!"])
def test_json_in_a_code_fence_is_read_as_without_one(read, name, saved):
    clean = json.dumps({"userStories": [STORY | {"description": "Print ```a```"}]}, indent=2)
    assert read(saved.replace("JSON", clean), name) == read(clean, "clean.json")


def test_an_openspec_change_with_a_date_in_its_name_is_followed_into_the_archive(read, tmp_path):
    items = read("- [x] 1.1 Add it\n", "changes/archive/2026-01-29-add-it/tasks.md")
    assert read_plan(tmp_path / "changes/2026-01-29-add-it/tasks.md") == items
