"""The user's proxy and CA settings, which hold for the relay as they would have for the program."""

import ipaddress
import os
import sys
from collections.abc import Mapping
from contextlib import suppress

from loopguard.relay.messages import Route

LOOPBACK = "127.0.0.1"
CA_FILES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_CA_PATHS = ("SSL_CERT_FILE", "SSL_CERT_DIR", *CA_FILES)
_PROXIES = ("http_proxy", "https_proxy", "all_proxy")


def network_settings(variables: Mapping[str, str], folder: str) -> dict[str, str]:
    """The proxy variables, in lower case, which wins as it does in curl; and the CA variables, as absolute paths."""
    proxies = {name: variables.get(name) or variables.get(name.upper()) for name in (*_PROXIES, "no_proxy")}
    if sys.platform == "darwin" and not any(proxies.values()):
        from urllib.request import getproxies

        proxies = {f"{scheme}_proxy": url for scheme, url in getproxies().items()}  # from the system's settings
    paths = {name: os.path.join(folder, variables[name]) for name in _CA_PATHS if variables.get(name)}
    return {name: value for name, value in proxies.items() if value} | paths


def proxy_variables(relay: str, hosts: Mapping[str, Route], network: Mapping[str, str]) -> dict[str, str]:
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


def proxy_for(scheme: str, host: str, network: Mapping[str, str]) -> str | None:
    """The URL of the user's proxy for a `host:port`."""
    proxy = network.get(f"{scheme}_proxy") or network.get("all_proxy")
    if not proxy or any(_covers(entry, host) for entry in _exemptions(network)):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _exemptions(network: Mapping[str, str]) -> list[str]:
    return list(dict.fromkeys([*network.get("no_proxy", "").lower().replace(",", " ").split(), "localhost", LOOPBACK]))


def _covers(entry: str, host: str) -> bool:
    name, domain = host.rpartition(":")[0].strip("[]"), entry.removeprefix("*").removeprefix(".")
    with suppress(ValueError):
        return ipaddress.ip_address(name) in ipaddress.ip_network(entry, strict=False)
    return entry == "*" or domain in (name, host) or name.endswith(f".{domain}")
