"""Which hosts the relay reads, and the way to them.

It reads the model hosts for which a key is in sight, and those that the user's base URLs name. Nothing here decides
where a request goes. The program does, and the relay sends it on under the user's own proxy and CA settings.
"""

import ipaddress
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from loopguard.relay.messages import Route

Variables = Mapping[str, str]

LOGIN_TOKEN = "sk-ant-oat"  # how the token of a Claude subscription begins
LOOPBACK = "127.0.0.1"
CA_FILES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_CA_PATHS = ("SSL_CERT_FILE", "SSL_CERT_DIR", *CA_FILES)
_PROXIES = ("http_proxy", "https_proxy", "all_proxy")

# What the names of a provider's variables begin with, and its own host.
_PROVIDERS = {
    "ANTHROPIC": "api.anthropic.com",
    "OPENAI": "api.openai.com",
    "GEMINI|GOOGLE|GOOGLE_GENERATIVE_AI": "generativelanguage.googleapis.com",
    "OPENROUTER": "openrouter.ai",
    "DEEPSEEK": "api.deepseek.com",
    "GROQ": "api.groq.com",
    "MISTRAL": "api.mistral.ai",
    "XAI": "api.x.ai",
    "TOGETHER|TOGETHERAI": "api.together.xyz",
    "FIREWORKS|FIREWORKS_AI": "api.fireworks.ai",
    "CEREBRAS": "api.cerebras.ai",
    "MOONSHOT": "api.moonshot.ai",
    "PERPLEXITY|PERPLEXITYAI": "api.perplexity.ai",
    "ZAI": "api.z.ai",
    "AZURE": None,
    "COPILOT_PROVIDER": None,
}
# Model hosts that no key's name leads to. The pattern is read by Python and by Node.
_OTHER_HOSTS = (
    r"bedrock-runtime\..*\.amazonaws\.com|.*aiplatform\.googleapis\.com|.*\.(openai|services\.ai)\.azure\.com"
    r"|api\..*githubcopilot\.com|api\.cohere\.(ai|com)|router\.huggingface\.co|dashscope.*\.aliyuncs\.com"
)
MODEL_HOSTS = "|".join([*(re.escape(host) for host in _PROVIDERS.values() if host), _OTHER_HOSTS])
_KEY, _BASE_URL = "API_KEY|AUTH_TOKEN|ADMIN_KEY", "(BASE_URL|API_BASE|API_URL|ENDPOINT)$"


class Survey(NamedTuple):
    """What the relay is to read. Hosts are given as `host:port`."""

    proxied: dict[str, Route]  # by host: those that programs ask their proxy for
    replaced: dict[str, Route]  # by variable: the `http://` base URLs in the environment, which HTTPS_PROXY misses


def keys_and_urls(variables: Variables) -> dict[str, str]:
    """The only variables that a survey goes by."""
    named = {name: value.strip() for name, value in variables.items() if re.search(f"{_KEY}|{_BASE_URL}", name)}
    return {name: value for name, value in named.items() if value}


def survey(environment: Variables, files: Sequence[Variables], has_login: Callable[[str], bool]) -> Survey:
    """Look at the environment and at the `.env` files. `has_login` says if an agent is logged in to a provider.

    A file's base URL is never put into the environment, since the program may not load that file.
    """
    found = Survey({}, {})
    variables = [
        (name, value, each is environment)
        for each in (environment, *files)
        for name, value in keys_and_urls(each).items()
    ]
    if not variables:
        return found
    for prefixes, host in _PROVIDERS.items():
        prefix = prefixes.partition("|")[0]
        provider, key_variable = prefix.lower(), f"{prefix}_API_KEY"
        keys = [value for name, value, _ in variables if re.search(f"({prefixes})_({_KEY})", name)]
        has_key = any(not key.startswith(LOGIN_TOKEN) for key in keys)
        if host and has_key:
            found.proxied[f"{host}:443"] = Route(provider, f"https://{host}", key_variable)
        for name, url, is_exported in variables:
            origin = re.search(f"({prefixes})_{_BASE_URL}", name) and origin_of(url)
            if not origin or (not has_key and has_login(provider)):
                continue
            if is_exported and origin.startswith("http:"):
                found.replaced[name] = Route(provider, origin, key_variable)
            else:
                found.proxied.setdefault(host_of(origin), Route(provider, origin, key_variable))
    return found


def origin_of(url: str) -> str | None:
    """The scheme, host and port of an http or https URL, without a user's name. None for anything else."""
    match = re.match(r"(?ia)(https?://)(?:[^/@]*@)?((?:[\w.-]+|\[[\da-f:]+\])(?::\d{1,4}|:[1-6]\d{4})?)(?:/|$)", url)
    return (match[1] + match[2]).lower() if match else None


def host_of(origin: str) -> str:
    """An origin as `host:port`, which is how a program names it to its proxy."""
    parts = urlsplit(origin)
    return parts.netloc if re.search(r":\d+$", origin) else f"{parts.netloc}:{443 if parts.scheme == 'https' else 80}"


def network_settings(variables: Variables, folder: str) -> dict[str, str]:
    """The proxy variables, in lower case, which wins as it does in curl; and the CA variables, as absolute paths."""
    proxies = {name: variables.get(name) or variables.get(name.upper()) for name in (*_PROXIES, "no_proxy")}
    if sys.platform == "darwin" and not any(proxies.values()):
        from urllib.request import getproxies

        proxies = {f"{scheme}_proxy": url for scheme, url in getproxies().items()}  # from the system's settings
    paths = {name: os.path.join(folder, variables[name]) for name in _CA_PATHS if variables.get(name)}
    return {name: value for name, value in proxies.items() if value} | paths


def proxy_variables(relay: str, hosts: Mapping[str, Route], network: Variables) -> dict[str, str]:
    """What leads a program to the relay for these hosts, also where the user has exempted one from their own proxy.

    Plain HTTP keeps its way, unless a host needs it, or would else reach the user's proxy for a lost exemption.
    """
    exemptions = _exemptions(network)
    kept = [entry for entry in exemptions if not any(_covers(entry, host) for host in hosts)]
    variables = {"no_proxy": ",".join(kept)} | ({"https_proxy": relay} if hosts else {})
    has_http = any(route.origin.startswith("http:") for route in hosts.values())
    if has_http or (kept != exemptions and network.keys() & {"http_proxy", "all_proxy"}):
        variables["http_proxy"] = relay
    return variables | {name.upper(): value for name, value in variables.items()}


def proxy_for(scheme: str, host: str, network: Variables) -> str | None:
    """The URL of the user's proxy for a `host:port`."""
    proxy = network.get(f"{scheme}_proxy") or network.get("all_proxy")
    if not proxy or any(_covers(entry, host) for entry in _exemptions(network)):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _exemptions(network: Variables) -> list[str]:
    return list(dict.fromkeys([*network.get("no_proxy", "").lower().replace(",", " ").split(), "localhost", LOOPBACK]))


def _covers(entry: str, host: str) -> bool:
    name, domain = host.rpartition(":")[0].strip("[]"), entry.removeprefix("*").removeprefix(".")
    with suppress(ValueError):
        return ipaddress.ip_address(name) in ipaddress.ip_network(entry, strict=False)
    return entry == "*" or domain in (name, host) or name.endswith(f".{domain}")
