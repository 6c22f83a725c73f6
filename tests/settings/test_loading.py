import os
import tomllib
import unicodedata
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from loopguard.errors import UsageError
from loopguard.settings import KEYS, Settings, load
from loopguard.settings.model import default_memory

CLEAN = """\
turnos = 7
tempo = "30 min"
"memória" = "4 GB"
"estagnação" = 2
custo = "US$ 5,00"
humano = "antes de publicar"

[gate]
wait = "1m"
"""
FUZZ = settings(deadline=None, database=None, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def read(tmp_path):
    def read(content=None, *sets, **flags):
        if content is not None:
            (tmp_path / "tetos.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(tmp_path, None, flags, sets)

    return read


def test_no_file_is_needed(read, tmp_path):
    loaded = read()
    assert (loaded.settings, loaded.file, loaded.sources, loaded.warnings) == (Settings(), None, {}, ())
    assert loaded.candidates == (tmp_path / "tetos.toml", tmp_path / "loopguard.toml")
    assert (loaded.settings.turns, loaded.settings.timeout, loaded.settings.cost) == (10, 1200, 20)


def test_default_memory_follows_a_small_machine():
    assert (default_memory(64 << 30), default_memory(4 << 30)) == (8 << 30, 3 << 30)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("turnos", "Cycles").replace("memória", "MEMÓRIA").replace("[gate]", "[Gate]"),
        unicodedata.normalize("NFD", CLEAN),
        CLEAN.replace("7", '"7"') + "[repeat]\n",
    ],
)
def test_a_file_as_people_save_it(read, content):
    found = read(content).settings
    assert (found.turns, found.timeout, found.memory, found.stagnation, found.cost) == (7, 1800, 4 << 30, 2, 5)
    assert (found.human, found.gate.wait) == (("antes de publicar",), 60)


def test_flags_win_and_sources_are_kept(read):
    loaded = read(CLEAN, "breaker.cooldown=0", turns="3", idle=None, protect=[], human=["a", "b"])
    assert (loaded.settings.turns, loaded.settings.human, loaded.settings.breaker.cooldown) == (3, ("a", "b"), 0)
    assert [loaded.sources[key] for key in ("turns", "timeout", "breaker.cooldown")] == ["flag", "tetos.toml", "flag"]
    assert loaded.is_set("cost")
    assert not loaded.is_set("idle")


@pytest.mark.parametrize("name", [name for name, key in KEYS.items() if key.kind.positive and key.kind.can_be_off])
def test_a_cap_can_be_off_but_not_zero(read, name):
    assert KEYS[name].value_in(read(None, f"{name}=OFF").settings) is None
    for value in ("0", "-1"):
        with pytest.raises(UsageError, match=f'{name}={value}: .*"off"'):
            read(None, f"{name}={value}")


def test_off_undoes_the_file(read):
    found = read('done = "make"\nprotect = ["a"]\nread_only = true', done="off", protect=["off"], read_only=False)
    assert found.settings == Settings()


def test_set_reads_lists_strings_and_prices(read):
    found = read(
        '[prices."gpt-5.1"]\ninput = 1\noutput = 8',
        *("gate.ask=make deploy", 'gate.ask=["a", "b"]', "gate.allow=[ -f x ]", 'gate.wait="2m"', "gate.enabled=true"),
        *("done='./t' && X=1 './u'", "prices.gpt-5.1.input=0", 'prices."M".cache_read=$0.10'),
    ).settings
    assert found.gate == (True, ("make deploy", "a", "b"), ("[ -f x ]",), 120)
    assert found.done == "'./t' && X=1 './u'"
    assert found.prices == {"gpt-5.1": {"input": 0, "output": 8}, "M": {"cache_read": 0.1}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("turnz = 3", "tetos.toml: turnz = 3: there is no such setting. Did you mean turns?"),
        ("max_turns = 3", "Did you mean turns?"),
        ("[gaet]\nwait = 3", "Did you mean gate.wait?"),
        ("limit = 3", "Did you mean repeat.limit?"),
        ("[gate]\nzzzzzzzzzz = 3", "The keys of [gate] are"),
        ("[gate]\nturnos = 3", "turns belongs to no table"),
        ("[caps]\nturns = 3", "above the first [table]"),
        ('[prices."m"]\ninput = 1\ncost = 3', "cost belongs to no table"),
        ("gate = false", "gate.enabled"),
        ("quiet = true", "Pass --quiet"),
        ("turns = 3\nturnos = 4", "turns is given twice"),
        ("turns = 3\nTURNS = 3", "turns is given twice"),
        ("turns = 3\nturns = 4\n", "line 2: turns = 4: it is given twice"),
        ("turns = true", "turns = true: it has the wrong type"),
        ("turns = 1.000", "whole number"),
        ("timeout = 00:20:00", "wrong type"),
        ("protect = [1]", "wrong type"),
        ("checkpoint = 2", "true or false"),
        ("memory = 512", "a size needs a unit"),
        ('done = ""', "it is empty"),
        ('done = "a\\u0000"', "NUL"),
        ('direction = "sideways"', "Write auto, up or down"),
        ("target = 48", "target = 48 (tetos.toml) has no measure"),
        ("[repeat]\nlimit = 9\nwindow = 4", "can never be reached"),
        ("[repeat]\nlimit = 1", "at least 2"),
        ('tmpfs = "tmp"', "absolute path"),
        ('tmpfs = "/tmp,size=1m"', "a colon goes between"),
        ('tmpfs = "/tmp:size=lots"', "'size=lots' is not one of"),
        ("[prices.gpt-5.1]\ninput = 1", 'Write [prices."gpt-5.1"]'),
        ("[prices]\ninput = 1", "prices belong to a model"),
        ('[prices."m"]\nimput = 1', "The prices are input,"),
        ("timeout = 20m # a cycle", 'Write timeout = "20m"'),
        ("checkpoint = True", "Write checkpoint = true"),
        ("cost = 5,00", 'Write cost = "5,00"'),
        ("turns =", "it has no value"),
        ("timeout = “20m”", "typographic quotes"),
        ("turns\u00a0= 3", "U+00A0"),
        ('memória = "4G"', 'Write "memória" = "4G"'),
        ('progress = "grep \\d"', "'single quotes'"),
        ("turnos: 10", "loopguard init --from"),
        ('protect = ["a" "b"]', "not valid TOML"),
        ('"\\u001b[2J" = 1', "\\x1b[2J"),
        pytest.param(CLEAN.encode("utf-16"), "Save it again as UTF-8", id="utf-16"),
        pytest.param(b"t\0u\0", "Save it again as UTF-8", id="utf-16-with-no-bom"),
        pytest.param(CLEAN.encode("latin-1"), "Save it again as UTF-8", id="latin-1"),
        pytest.param("#" * 300_000, "larger than 256K", id="huge"),
        ("```toml\nturns = 3\n```", "code fence"),
        pytest.param("a = " + "[" * 100_000, "too deep", id="deep-array"),
        pytest.param("a." * 100_000 + "a = 1", "more than 16 deep", id="deep-key"),
        pytest.param("turns = " + "9" * 100_000, "too long", id="long-number"),
        pytest.param("turns = 0x" + "f" * 100_000, "out of range", id="long-hex-number"),
    ],
)
def test_a_bad_file_is_explained(read, content, message):
    with pytest.raises(UsageError) as caught:
        read(content)
    assert message in str(caught.value)
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 400


def test_bad_flags_are_quoted_as_typed(read):
    with pytest.raises(UsageError, match=r'--total-time "soon": .*1h30m'):
        read(total_time="soon")
    with pytest.raises(UsageError, match="needs a key and a value"):
        read(None, "gate.wait")
    with pytest.raises(UsageError, match="given twice"):
        read(None, "turns=3", turnos="4")


def test_what_is_no_contradiction(read):
    assert read('until = "both"').settings.until == "both"
    assert read('target = 0\ndone = "make"').settings.target == 0
    assert read("[repeat]\nlimit = 30").settings.repeat.window == 30
    assert read('tmpfs = ["/tmp:rw,size=256m", "/run"]\ngrace = 0\ntotal_time = 5').warnings == ()


def test_a_cap_that_cannot_act_is_a_warning(read):
    assert read('idle = "1h"').warnings == ("idle = 1h (tetos.toml) is over timeout = 20m (default), which acts first",)


def test_a_command_pasted_with_no_break_spaces_is_the_same_command(read):
    assert read("done = \"grep\xa0-q\u202f'1\xa0km' log\"").settings.done == "grep -q '1\xa0km' log"


def test_which_file_is_read(read, tmp_path):
    (tmp_path / "loopguard.toml").write_text("turns = 2")
    (tmp_path / "other.toml").write_text("turns = 4")
    assert read().settings.turns == 2
    both = read("turns = 3")
    assert (both.settings.turns, both.warnings) == (3, ("loopguard.toml is not read, because tetos.toml comes first",))
    chosen = load(tmp_path, Path("other.toml"), {}, ())
    assert (chosen.settings.turns, chosen.candidates) == (4, (tmp_path / "other.toml",))
    with pytest.raises(UsageError, match=r"cannot read gone\.toml"):
        load(tmp_path, Path("gone.toml"), {}, ())


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("gone", path)])
def test_a_caps_file_that_is_no_file_is_not_passed_over(read, tmp_path, make):
    make(tmp_path / "tetos.toml")
    with pytest.raises(UsageError, match="not a regular file"):
        read()


def test_notes_alone_point_to_the_import(read, tmp_path):
    (tmp_path / "tetos.md").write_text("turnos: 3")
    with pytest.raises(UsageError, match=r"loopguard init --from tetos\.md"):
        read()
    assert load(tmp_path, Path(os.devnull), {}, ()).settings == Settings()
    assert read("turns = 3").warnings == ()


def test_a_misnamed_file_is_mentioned(read, tmp_path):
    (tmp_path / "tetos.toml.txt").write_text("turns = 3")
    assert "tetos.toml.txt is not read" in read().warnings[0]


def test_the_effective_file_is_plain_toml(read):
    text = read(CLEAN, "prices.a.b.input=1.25", steps="30").to_toml()
    parsed = tomllib.loads(text)
    assert (parsed["turns"], parsed["cost"], parsed["timeout"]) == (7, 5, "30m")
    assert parsed["prices"] == {"a.b": {"input": 1.25}}
    comments = {line.split()[0]: line.rpartition("# ")[2] for line in text.splitlines() if " = " in line}
    assert (comments["turns"], comments["steps"], comments["idle"]) == ("tetos.toml", "flag", "default")


@FUZZ
@given(
    st.sampled_from([*KEYS, "prices.m.input"]),
    st.text() | st.from_regex(r"[$-]?[0-9]{0,4}[.,]?[0-9]{1,4} ?[smhdkG]?", fullmatch=True),
)
def test_any_value_is_refused_or_survives_the_effective_file(tmp_path, name, value):
    try:
        loaded = load(tmp_path, None, {}, [f"{name}={value}"])
    except UsageError as fault:
        assert str(fault).isprintable()
        return
    (tmp_path / "copy.toml").write_text(loaded.to_toml())
    assert load(tmp_path, Path("copy.toml"), {}, ()).settings == loaded.settings


@FUZZ
@given(st.lists(st.sampled_from([*"[]{}=.,\"'\n #\\1", "turns", "gate", "prices", "off", "é", "\t"])).map("".join))
def test_any_file_loads_or_is_explained(read, content):
    try:
        assert isinstance(read(content).settings, Settings)
    except UsageError as fault:
        assert "tetos.toml" in str(fault)
