"""What loopguard makes of Codex's arguments, and adds to them."""

import tomllib

import pytest

from loopguard.agents.codex.command import CodexLaunch

HANDLER = {"type": "command", "command": 'ação "$X" \\ 🙂', "timeout": 30}
OURS = "/<session-flags>/config.toml:pre_tool_use:{}:0"


@pytest.fixture
def launch(tmp_path):
    (tmp_path / "project/.git").mkdir(parents=True)
    (tmp_path / "project/deep").mkdir()

    def launch(args, files=()):
        for name, content in dict(files).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(content)
        return CodexLaunch(list(args), {"HOME": str(tmp_path)}, str(tmp_path / "project/deep"))

    return launch


def hooked(launch):
    launch.add_settings(launch.hook_settings({"PreToolUse": [HANDLER]}))
    return launch


@pytest.mark.parametrize(
    ("line", "works"),
    [
        ("exec go", True),
        ("e", True),
        ("-m login exec -", True),
        ("exec -- --help", True),
        ("exec login", True),
        ("exec -- help", True),
        ("--version", False),
        ("exec resume -h", False),
        ("exec help", False),
        ("-c a=1 login status", False),
    ],
)
def test_only_work_is_touched(line, works):
    assert CodexLaunch(line.split()).calls_a_model == works


@pytest.mark.parametrize("line", ["", "hello", "resume --last", "exec --cloud go", "exec --remote=unix:// go"])
def test_work_in_another_process_is_reported(line):
    assert [blind.what for blind in CodexLaunch(line.split(), {}).foresee()] == ["usage", "ungated"]


def test_a_key_that_hides_a_login_is_named_but_not_shown(tmp_path):
    env = {"CODEX_HOME": str(tmp_path), "CODEX_API_KEY": "sk-secret"}
    assert not CodexLaunch(["exec"], env).foresee()
    (tmp_path / "auth.json").touch()
    [notice] = CodexLaunch(["exec"], env).foresee()
    assert "CODEX_API_KEY" in notice.text
    assert "sk-secret" not in notice.text


def test_additions_go_last_but_before_the_dashes_and_bring_the_users_settings_along():
    args = ["-cmodel=x", "exec", "resume", "--last", "--", "--disable", "hooks"]
    launch = CodexLaunch(list(args))
    launch.add_settings({"a.b": True})
    assert launch.args == [*args[:4], "--config=model=x", "--config=a.b=true", *args[4:]]


def test_the_users_hooks_on_the_command_line_stay_first(launch):
    own = '{hooks=[{type="command",command="mine"}]}'
    args = ["exec", "-c", f"hooks.PreToolUse=[{own}]", "--config=hooks.state={key={trusted_hash='h'}}"]
    hooks = tomllib.loads(hooked(launch(args)).args[-1].removeprefix("--config="))["hooks"]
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
def test_where_hooks_are_switched_off(launch, line, files, off):
    assert launch(line.split(), files).has_hooks_off == off


def test_hooks_that_were_off_stay_off_but_for_loopguards(launch):
    args = ["exec", "--disable", "hooks", "--disable=plugins"]
    added = hooked(launch(args, {".codex/config.toml": "[hooks.state.theirs]\ntrusted_hash = 'h'"}))
    assert added.args[:2] == ["exec", "--disable=plugins"]
    state = added.overrides["hooks"]["state"]
    assert {key: entry["enabled"] for key, entry in state.items()} == {"theirs": False, OURS.format(0): True}
