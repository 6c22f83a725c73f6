"""The manual's examples give what it says."""

import re
from pathlib import Path

from loopguard.onboarding import import_file, notes
from loopguard.settings.loading import read_values

DOCS = Path(__file__).parents[2] / "docs"


def test_the_import_tables(tmp_path):
    page = (DOCS / "reference.md").read_text()
    rows = re.findall(r"(?m)^\| `(.+)` \| `(\w+ = .+)` \|$", page)
    assert len(rows) > 10
    for line, setting in rows:
        (tmp_path / "caps").write_text(line)
        assert import_file(tmp_path / "caps") == (read_values(setting, "reference.md"), [])
    refused = re.findall("`(.+?)`", re.search("Listed and not used:.*", page)[0])
    assert refused
    assert [line for line in refused if notes.read(line).values] == []


def test_the_portuguese_caps_file():
    [text] = re.findall(r"(?s)```toml\n(.*?)```", (DOCS / "inicio-rapido.md").read_text())
    caps = {"turns": 12, "timeout": 1800, "memory": 4 << 30, "stagnation": 3, "cost": 5}
    assert read_values(text, "inicio-rapido.md").items() >= caps.items()
