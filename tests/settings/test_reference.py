"""The reference and the example file say what the code's definition says."""

import re
import tomllib
from pathlib import Path

from loopguard.settings import KEYS, Settings, load
from loopguard.settings.files import entries
from loopguard.settings.model import PRICE_FIELDS

ROOT = Path(__file__).parents[2]
REFERENCE = (ROOT / "docs/reference.md").read_text()
EXAMPLE = (ROOT / "tetos.example.toml").read_text()


def test_the_reference_lists_every_key_with_its_aliases_default_and_meaning():
    section = REFERENCE.partition("## Keys")[2].partition("\n## ")[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| `")]
    listed = [(tuple(re.findall("`(.+?)`", names)), default.replace("`", "")) for names, default, _ in rows]
    assert listed == [((key.name, *key.aliases), key.shown_default) for key in KEYS.values()]
    assert [key.name for key, row in zip(KEYS.values(), rows, strict=True) if not row[2].startswith(key.help)] == []


def test_the_references_examples_load(tmp_path):
    examples = re.findall(r"```toml\n(.*?)```", REFERENCE, re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "tetos.toml").write_text(example)
        assert load(tmp_path, None, {}, ()).sources


def test_the_example_file_holds_the_defaults():
    loaded = load(ROOT, Path("tetos.example.toml"), {}, ())
    assert loaded.settings._replace(memory=None) == Settings(memory=None)
    assert (loaded.settings.memory, loaded.warnings) == (8 << 30, ())


def test_the_example_file_shows_every_key_and_loads_with_all_of_them_on(tmp_path):
    text = re.sub(r"(?m)^# (?=\w+ = |\[)", "", EXAMPLE)
    names = {".".join(path) for path, _ in entries(tomllib.loads(text))}
    assert names == {*KEYS, *(f"prices.my-model.{field}" for field in PRICE_FIELDS)}
    (tmp_path / "tetos.toml").write_text(text)
    assert load(tmp_path, None, {}, ()).warnings == ()
