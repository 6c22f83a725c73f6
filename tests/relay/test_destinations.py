"""Where the relay would send a program's requests. The choice is checked as data: nothing here connects."""

import pytest

from loopguard.relay.destinations import survey
from loopguard.relay.network import exempting_loopback, proxy_for
from loopguard.settings.environment import read_dotenv

OWN, OTHER = "sk-proj-0123456789", "sk-or-v1-0123456789"
KEY, URL, OLD_URL = "OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_BASE"
GATEWAY, LOCAL = "https://gateway.example/v1", "http://localhost:11434/v1"
LOADS = "from dotenv import load_dotenv"


@pytest.fixture
def found(tmp_path):
    def look(environment, files=None, command=("python", "src/agent.py")):
        for name, text in ({"src/agent.py": ""} | (files or {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        result = survey(list(command), tmp_path, {"HOME": str(tmp_path), **environment}, read_dotenv)
        names = [f"aider's {each.variable}" if each.is_aiders else each.variable for each in result.destinations]
        ways = {name: (way.origin + way.path, way.keys) for name, way in zip(names, result.destinations, strict=True)}
        return ways, " ".join(result.doubts.values())

    return look


@pytest.mark.parametrize(
    ("environment", "files", "ways"),
    [
        ({}, {}, {}),
        ({KEY: ""}, {".env": "OTHER=1"}, {}),
        ({KEY: OWN}, {}, {URL: ("https://api.openai.com", {OWN})}),
        ({}, {".env": f"{KEY}={OWN}"}, {URL: ("https://api.openai.com", {OWN})}),
        ({KEY: OWN, f"{KEY}_2": OTHER}, {}, {URL: ("https://api.openai.com", {OWN})}),
        ({KEY: OWN}, {".env": f"{KEY}=your-key-here"}, {URL: ("https://api.openai.com", {OWN})}),
        ({KEY: OTHER, URL: GATEWAY}, {}, {URL: (GATEWAY, {OTHER})}),
        ({URL: LOCAL}, {}, {URL: (LOCAL, None)}),
        ({KEY: OTHER, OLD_URL: GATEWAY}, {}, {OLD_URL: (GATEWAY, {OTHER})}),
        ({OLD_URL: GATEWAY, URL: LOCAL}, {}, {OLD_URL: (GATEWAY, None), URL: (LOCAL, None)}),
        ({URL: LOCAL}, {".env": f"{KEY}={OTHER}\n{URL}={GATEWAY}"}, {URL: (LOCAL, {OTHER})}),
        ({}, {"src/.env": f"{KEY}={OTHER}\n{URL}={GATEWAY}"}, {URL: (GATEWAY, {OTHER})}),
        ({KEY: OTHER}, {".env": f"{URL}={GATEWAY}", "src/agent.py": LOADS}, {URL: (GATEWAY, {OTHER})}),
        ({"ANTHROPIC_API_KEY": "sk-ant-1"}, {}, {"ANTHROPIC_BASE_URL": ("https://api.anthropic.com", {"sk-ant-1"})}),
        ({"CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-x", "ANTHROPIC_BASE_URL": GATEWAY}, {}, {}),
        ({"ANTHROPIC_AUTH_TOKEN": "sk-ant-oat01-x"}, {}, {}),
        ({"ANTHROPIC_BASE_URL": GATEWAY}, {"src/agent.py": "import claude_agent_sdk"}, {}),
        ({KEY: OWN}, {".aider.conf.yml": f"# openai-api-base: {LOCAL}"}, {URL: ("https://api.openai.com", {OWN})}),
        (
            {"GOOGLE_API_KEY": "AIza1"},
            {},
            dict.fromkeys(
                ["GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"], ("https://generativelanguage.googleapis.com", {"AIza1"})
            ),
        ),
    ],
)
def test_a_certain_destination_is_relayed(found, environment, files, ways):
    assert found(environment, files) == (ways, "")


@pytest.mark.parametrize(
    ("environment", "files", "why"),
    [
        ({KEY: OTHER}, {}, "does not look like a key for https://api.openai.com"),
        ({KEY: "ollama"}, {}, "does not look like a key"),
        ({KEY: OWN}, {".env": f"{URL}={GATEWAY}", "src/agent.py": "process.env.X"}, "may not load it"),
        ({}, {".env": f"{URL}={LOCAL}", "src/.env": f"{URL}={GATEWAY}"}, "disagree"),
        ({KEY: OWN}, {"src/agent.py": f'os.getenv("{URL}", "{GATEWAY}")'}, "a base URL of its own"),
        ({KEY: OWN}, {".aider.conf.yml": f"openai-api-base: {LOCAL}"}, "a base URL of its own"),
        ({KEY: OWN, f"AIDER_{OLD_URL}": LOCAL}, {}, "a base URL of its own"),
        ({URL: "localhost:11434"}, {}, "is no http or https URL"),
        ({URL: "http://[::1/"}, {}, "is no http or https URL"),
        ({URL: "https://me:secret@gateway.example"}, {}, "holds a user's name"),
        ({KEY: OWN, "ALL_PROXY": "socks5://localhost:1080"}, {}, "cannot use a socks5 proxy"),
        (
            {"ANTHROPIC_API_KEY": "sk-ant-1"},
            {"src/agent.py": "import claude_agent_sdk", ".claude/remote-settings.json": '{"model": "x"}'},
            "policy",
        ),
    ],
)
def test_a_doubtful_one_is_left_alone_with_the_cure(found, environment, files, why):
    ways, doubts = found(environment, files)
    assert (ways, why in doubts, "secret" in doubts) == ({}, True, False), doubts


def test_aider_is_followed_to_the_base_url_of_its_dotenv(found):
    files = {".env": f"{KEY}={OTHER}\n{OLD_URL}={GATEWAY}"}
    ways, doubts = found({KEY: OWN, OLD_URL: LOCAL}, files, ["sh", "-c", "aider -m Work"])
    assert (ways[f"aider's {OLD_URL}"], ways[OLD_URL][0], doubts) == ((GATEWAY, {OTHER}), LOCAL, "")


def test_a_key_is_not_taken_to_the_providers_host_past_the_base_url_in_aiders_home(found, tmp_path):
    files = {"home/.env": f"{OLD_URL}={GATEWAY}"}
    ways, _ = found({KEY: OWN, "HOME": str(tmp_path / "home")}, files, ["aider"])
    assert ways == {f"aider's {OLD_URL}": (GATEWAY, {OWN})}


@pytest.mark.parametrize(
    ("command", "script", "wins"),
    [
        ("python src/agent.py", "load_dotenv(override=True)", True),
        ("node src/agent.py", "require('dotenv').config({ override: true })", True),
        ("set -a; . ./.env; python src/agent.py", "", True),
        ("aider --set-env A=1", "", True),
        ("python src/agent.py", "load_dotenv()\nsettings(override=True)\n# Put it in your .env", False),
    ],
)
def test_a_program_that_lets_its_dotenv_win_is_warned_of(found, command, script, wins):
    files = {".env": f"{KEY}={OTHER}\n{URL}={GATEWAY}", "src/agent.py": script}
    ways, doubts = found({}, files, ["sh", "-c", command])
    assert (ways, f"set {URL} anew" in doubts) == ({URL: (GATEWAY, {OTHER})}, wins)


@pytest.mark.parametrize("command", [["python", "-m", "src.agent"], ["sh", "-c", "uv run src/agent.py --fast"]])
def test_the_dotenv_beside_a_script_is_found_however_it_is_started(found, command):
    assert found({}, {"src/.env": f"{KEY}={OWN}"}, command)[0] == {URL: ("https://api.openai.com", {OWN})}


@pytest.mark.parametrize(
    ("exempt", "host", "is_proxied"),
    [
        ("", "api.example", True),
        ("*", "api.example", False),
        ("other, .example", "api.example:8443", False),
        ("ample", "api.example", True),
        ("api.example:80", "api.example:8443", True),
        ("10.0.0.0/8", "10.1.2.3:4000", False),
        ("::1", "[::1]:4000", False),
    ],
)
def test_no_proxy_is_obeyed(exempt, host, is_proxied):
    proxy = proxy_for("https", host, {"https_proxy": "proxy.example:3128", "no_proxy": exempt})
    assert proxy == ("http://proxy.example:3128" if is_proxied else None)


def test_with_no_proxy_the_environment_gains_no_exemption():
    assert exempting_loopback({"no_proxy": "inside"}) == {}
