"""Which hosts the relay would read, and the way to them. The choice is checked as data: nothing here connects."""

import pytest

from loopguard.relay.destinations import proxy_for, proxy_variables, survey
from loopguard.relay.messages import Route
from loopguard.settings.environment import dotenv_files_of

KEY, URL = "OPENAI_API_KEY", "OPENAI_BASE_URL"
OPENAI, GATEWAY, LOCAL = "https://api.openai.com", "https://gateway.example", "http://localhost:11434"


@pytest.mark.parametrize(
    ("environment", "dotenv", "proxied", "replaced"),
    [
        ({KEY: ""}, {"OTHER": "1", "API_BASE_URL": GATEWAY}, [], {}),
        ({KEY: "of any shape"}, {}, [OPENAI], {}),
        ({}, {f"{KEY}_2": "k", "OPENROUTER_API_KEY": "k"}, [OPENAI, "https://openrouter.ai"], {}),
        ({"GOOGLE_API_KEY": "k"}, {}, ["https://generativelanguage.googleapis.com"], {}),
        ({KEY: "k", URL: "https://me:secret@Gateway.example/v1"}, {}, [OPENAI, GATEWAY], {}),
        ({"AZURE_OPENAI_ENDPOINT": GATEWAY}, {"AIDER_OPENAI_API_BASE": LOCAL}, [GATEWAY, LOCAL], {}),
        ({"COPILOT_PROVIDER_BASE_URL": f"{GATEWAY}/v1"}, {}, [GATEWAY], {}),
        ({URL: f"{LOCAL}/v1"}, {URL: GATEWAY}, [GATEWAY], {URL: LOCAL}),
        ({URL: "localhost:11434"}, {URL: "http://[::1/", "OPENAI_API_BASE": "https://a:99999"}, [], {}),
        ({"ANTHROPIC_AUTH_TOKEN": "sk-ant-oat01-x", "ANTHROPIC_BASE_URL": LOCAL}, {}, [], {}),
    ],
)
def test_a_host_is_read_for_a_key_or_a_base_url(environment, dotenv, proxied, replaced):
    found = survey(environment, [dotenv], has_login=lambda provider: provider == "anthropic")
    assert [route.origin for route in found.proxied.values()] == proxied
    assert {name: route.origin for name, route in found.replaced.items()} == replaced


@pytest.mark.parametrize("command", [["python", "-m", "src.agent"], ["sh", "-c", "uv run src/agent.py --fast"]])
def test_the_dotenv_beside_a_script_is_found_however_it_is_started(tmp_path, command):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/.env").touch()
    assert tmp_path / "src/.env" in dotenv_files_of(command, tmp_path)


@pytest.mark.parametrize(
    ("exempt", "host", "is_proxied"),
    [
        ("", "api.example:443", True),
        ("*", "api.example:443", False),
        ("other, .example", "api.example:8443", False),
        ("ample", "api.example:443", True),
        ("api.example:80", "api.example:8443", True),
        ("10.0.0.0/8", "10.1.2.3:4000", False),
        ("::1", "[::1]:4000", False),
    ],
)
def test_no_proxy_is_obeyed(exempt, host, is_proxied):
    proxy = proxy_for("https", host, {"https_proxy": "proxy.example:3128", "no_proxy": exempt})
    assert proxy == ("http://proxy.example:3128" if is_proxied else None)


@pytest.mark.parametrize(
    ("network", "exempt", "takes_http"),
    [
        ({"no_proxy": "inside", "http_proxy": "theirs"}, "inside,localhost,127.0.0.1", False),
        ({"no_proxy": "*"}, "localhost,127.0.0.1", False),
        ({"no_proxy": ".openai.com,inside", "http_proxy": "theirs"}, "inside,localhost,127.0.0.1", True),
    ],
)
def test_no_exemption_takes_a_model_host_past_the_relay(network, exempt, takes_http):
    variables = proxy_variables("relay", {"api.openai.com:443": Route("openai", OPENAI, KEY)}, network)
    assert (variables["NO_PROXY"], variables["HTTPS_PROXY"], "HTTP_PROXY" in variables) == (exempt, "relay", takes_http)
