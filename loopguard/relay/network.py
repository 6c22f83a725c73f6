"""The user's proxy and CA settings, which hold for the relay as they would have for the program."""

import ipaddress
import os
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

LOOPBACK = "127.0.0.1"
CA_FILES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_CA_PATHS = ("SSL_CERT_FILE", "SSL_CERT_DIR", *CA_FILES)
_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
_NO_PROXY = "no_proxy"


def network_settings(variables: Mapping[str, str], folder: str) -> dict[str, str]:
    """The proxy variables, in lower case, which wins as it does in curl; and the CA variables, as absolute paths."""
    proxies = {name: variables.get(name) or variables.get(name.upper()) for name in (*_PROXIES, _NO_PROXY)}
    paths = {name: os.path.join(folder, variables[name]) for name in _CA_PATHS if variables.get(name)}
    return {name: value for name, value in proxies.items() if value} | paths


def exempting_loopback(network: Mapping[str, str]) -> dict[str, str]:
    """The variables that keep a program from asking its proxy for the relay, which would show the proxy its key."""
    exempt = network.get(_NO_PROXY, "")
    if network.keys().isdisjoint(_PROXIES) or exempt.strip() == "*":
        return {}
    hosts = ",".join(filter(None, [exempt, LOOPBACK]))
    return {_NO_PROXY: hosts, _NO_PROXY.upper(): hosts}


def proxy_for(scheme: str, host: str, network: Mapping[str, str]) -> str | None:
    """The proxy's URL for a host, which may have a port."""
    proxy = network.get(f"{scheme}_proxy") or network.get("all_proxy")
    if not proxy or _is_exempt(host, network.get(_NO_PROXY, "")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_exempt(host: str, exempt: str) -> bool:
    name = urlsplit(f"//{host}").hostname or ""
    for entry in exempt.lower().replace(",", " ").split():
        domain = entry.removeprefix("*").removeprefix(".")
        if entry == "*" or domain in (name, host.lower()) or name.endswith(f".{domain}"):
            return True
        with suppress(ValueError):
            if ipaddress.ip_address(name) in ipaddress.ip_network(entry, strict=False):
                return True
    return False
