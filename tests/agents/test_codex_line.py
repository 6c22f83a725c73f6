"""What loopguard makes of Codex's arguments, and adds to them."""

import tomllib

import pytest

from loopguard.agents.codex import ADAPTER
from loopguard.agents.codex.command import CommandLine, hook_settings, hooks_are_off, settings_layers

HANDLER = {"type": "command", "command": 'ação "$X" \\ 🙂', "timeout": 30}
OURS = "/<session-flags>/config.toml:pre_tool_use:{}:0"


@pytest.fixture
def layers(tmp_path):
    (tmp_path / "project/.git").mkdir(parents=True)
    (tmp_path / "project/deep").mkdir()

    def layers(args, files=()):
        for name, content in dict(files).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(content)
        return settings_layers(CommandLine(args), {"HOME": str(tmp_path)}, str(tmp_path / "project/deep"))

    return layers


def hooked(args, layers):
    line = CommandLine(args)
    return line.extended(hook_settings(line, layers, {"PreToolUse": [HANDLER]}))


@pytest.mark.parametrize(
    ("line", "works"),
    [
        ("exec go", True),
        ("e", True),
        ("-m login exec -", True),
        ("exec -- --help", True),
        ("exec login", True),
        ("--version", False),
        ("exec resume -h", False),
        ("exec help", False),
        ("-c a=1 login status", False),
    ],
)
def test_only_work_is_touched(line, works):
    assert ADAPTER.calls_a_model(line.split()) == works


@pytest.mark.parametrize("line", ["", "hello", "resume --last", "exec --cloud go", "exec --remote=unix:// go"])
def test_work_in_another_process_is_reported(line):
    assert [blind.what for blind in ADAPTER.foresee(line.split(), {}, True)] == ["usage", "ungated"]


def test_a_key_that_hides_a_login_is_named_but_not_shown(tmp_path):
    env = {"CODEX_HOME": str(tmp_path), "CODEX_API_KEY": "sk-secret"}
    assert not ADAPTER.foresee(["exec"], env, True)
    (tmp_path / "auth.json").touch()
    [notice] = ADAPTER.foresee(["exec"], env, True)
    assert "CODEX_API_KEY" in notice.text
    assert "sk-secret" not in notice.text


def test_additions_go_last_but_before_the_dashes_and_bring_the_users_settings_along():
    args = ["-cmodel=x", "exec", "resume", "--last", "--", "--disable", "hooks"]
    assert CommandLine(args).extended({"a.b": True}) == [*args[:4], "--config=model=x", "--config=a.b=true", *args[4:]]


def test_the_users_hooks_on_the_command_line_stay_first():
    own = '{hooks=[{type="command",command="mine"}]}'
    args = ["exec", "-c", f"hooks.PreToolUse=[{own}]", "--config=hooks.state={key={trusted_hash='h'}}"]
    hooks = tomllib.loads(hooked(args, [])[-1].removeprefix("--config="))["hooks"]
    assert [group["hooks"][0]["command"] for group in hooks["PreToolUse"]] == ["mine", HANDLER["command"]]
    assert list(hooks["state"]) == ["key", OURS.format(1)]


OFF = "[features]\nhooks = false\n"


@pytest.mark.parametrize(
    ("line", "files", "off"),
    [
        ("", {}, False),
        ("--disable hooks", {}, True),
        ("-c features.hooks=false", {}, True),
        ("", {".codex/config.toml": "\ufeff" + OFF}, True),
        ("--enable hooks", {".codex/config.toml": OFF}, False),
        ("--ignore-user-config", {".codex/config.toml": OFF}, False),
        ("-p night", {".codex/night.config.toml": OFF}, True),
        ("", {"project/.codex/config.toml": OFF}, True),
        ("", {".codex/config.toml": "not [toml"}, False),
    ],
)
def test_where_hooks_are_switched_off(layers, line, files, off):
    assert hooks_are_off(layers(line.split(), files)) == off


def test_hooks_that_were_off_stay_off_but_for_loopguards(layers):
    args = ["exec", "--disable", "hooks", "--disable=plugins"]
    added = hooked(args, layers(args, {".codex/config.toml": "[hooks.state.theirs]\ntrusted_hash = 'h'"}))
    assert added[:2] == ["exec", "--disable=plugins"]
    state = CommandLine(added).overrides["hooks"]["state"]
    assert {key: entry["enabled"] for key, entry in state.items()} == {"theirs": False, OURS.format(0): True}
