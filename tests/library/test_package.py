"""The library as a whole: what it imports, what it holds on to, and its page in the docs."""

import gc
import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest

import loopguard

PAGE = (Path(__file__).parents[2] / "docs" / "library.md").read_text()
EXAMPLES = re.findall(r"(?s)```python\n(.*?)```\n\n```text\n(.*?)```", PAGE)


def test_using_the_library_loads_no_heavy_package():
    code = (
        "import sys; from loopguard import *\n"
        "run_agent(lambda m: {'type': 'final', 'result': {'status': 'done', 'deliverable': 'x'}}, {}, 'x')\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "loopguard.library.agent" in loaded
    assert not {"typer", "rich", "click", "pydantic", "psutil", "genai_prices", "tree_sitter"} & set(loaded)


def test_the_package_is_typed_and_every_name_is_documented():
    assert files("loopguard").joinpath("py.typed").is_file()
    assert [name for name in loopguard.__all__ if f"`{name}" not in PAGE or not getattr(loopguard, name).__doc__] == []
    assert not hasattr(loopguard, "Budgets")


@pytest.mark.parametrize("last", [5_000, pytest.param(100_000, marks=[pytest.mark.tools, pytest.mark.timeout(600)])])
def test_many_steps_leave_memory_flat(last):
    steps, blocks = iter(range(last + 1)), []

    def llm(messages):
        step = next(steps)
        if step in (2_000, last):
            gc.collect()
            blocks.append(sys.getallocatedblocks())
        if step < last:
            return {"tool": "echo", "args": {"n": step}}
        return {"type": "final", "result": {"status": "done", "deliverable": "x"}}

    loopguard.run_agent(llm, {"echo": lambda n: n}, "Count", max_steps=None, max_wall_time_sec=None)
    assert blocks[1] - blocks[0] < 500


def test_every_example_of_the_page_shows_its_output():
    assert len(EXAMPLES) == PAGE.count("```python") > 0


@pytest.mark.parametrize(("code", "output"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_of_the_page_prints_what_the_page_says(code, output, capsys):
    exec(code, {})
    assert capsys.readouterr().out == output
