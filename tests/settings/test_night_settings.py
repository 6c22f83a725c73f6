"""Reading `ask_via` and `fallback`."""

import pytest

from loopguard.errors import UsageError
from loopguard.settings import load
from loopguard.settings.topic import Topic
from loopguard.supervisor.unconfirmed_caps import held_down


@pytest.mark.parametrize(
    ("url", "topic"),
    [
        ("https://ntfy.example/night", ("https://ntfy.example", "night", "")),
        ("HTTPS://:tk_1@host:8443/under/a-b_c/", ("https://host:8443/under", "a-b_c", ":tk_1")),
        ("http://me:p@ss@[::1]:80/t", ("http://[::1]:80", "t", "me:p@ss")),
    ],
)
def test_a_topics_url_is_taken_apart(url, topic):
    assert Topic.of(url) == topic


@pytest.mark.parametrize("url", ["night", "ntfy://host/t", "https://host", "https://host/t?auth=x", "https://host/é"])
def test_what_is_no_topic_is_refused_without_quoting_the_variable(tmp_path, url):
    with pytest.raises(UsageError, match=r"^LOOPGUARD_ASK_VIA: .*Write a URL such as"):
        load(tmp_path, None, {}, (), url)


def test_the_variable_ranks_between_the_file_and_the_flag_and_brings_the_long_wait(tmp_path):
    (tmp_path / "tetos.toml").write_text('ask_via = "https://host/file"')
    settings = load(tmp_path, None, {}, (), " https://host/variable\n").settings
    assert (settings.ask_via, settings.gate.wait) == ("https://host/variable", 8 * 3600)
    settings = load(tmp_path, None, {"ask_via": "off"}, (), "https://host/variable").settings
    assert (settings.ask_via, settings.gate.wait) == (None, 300)


@pytest.mark.parametrize("line", ['codex exec "$(cat TASK.md)"', "cat a | codex", "codex < a", "a $B", "codex 'open"])
def test_a_fallback_that_needs_a_shell_is_refused(tmp_path, line):
    with pytest.raises(UsageError, match="--fallback"):
        load(tmp_path, None, {"fallback": [line]}, ())


@pytest.mark.parametrize("line", ["sh -c 'cat a | codex \"$B\"'", 'codex exec "Keep it < $5; thanks"', r"a \| b"])
def test_quoted_text_in_a_fallback_is_text(tmp_path, line):
    assert load(tmp_path, None, {"fallback": [line]}, ()).settings.fallback == (line,)


def test_a_caps_file_that_a_cycle_may_have_changed_brings_no_topic_and_no_fallback(tmp_path):
    (tmp_path / "tetos.toml").write_text('ask_via = "https://host/mine"\nfallback = "claude --bare"')
    loaded, raised = held_down(load(tmp_path, None, {}, ()), "")
    assert (loaded.settings.ask_via, loaded.settings.fallback, raised) == (None, (), ["ask_via", "fallback"])
    loaded, _ = held_down(load(tmp_path, None, {}, (), "https://host/users"), "")
    assert loaded.settings.ask_via == "https://host/users"
