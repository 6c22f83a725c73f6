"""The run's CA, and the files that add it to what a program trusts. It is installed nowhere."""

import ipaddress
import os
import plistlib
import re
import ssl
import subprocess
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from hashlib import sha1
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from loopguard.relay.destinations import CA_FILES
from loopguard.relay.messages import Identity

_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")
_APPLES_ROOTS = "/System/Library/Keychains/SystemRootCertificates.keychain"
_NEVER_TRUST = 3  # in a keychain's trust settings
_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, False, False, False)  # and nothing else
_CERTIFICATE = re.compile(r"(?s)-----BEGIN (?:TRUSTED )?CERTIFICATE-----.*?CERTIFICATE-----")


def issue(hosts: Collection[str]) -> tuple[str, Identity]:
    """A CA that is valid for these names alone, and the one certificate that it signs. Its key is gone on return."""
    names = [_general_name(host) for host in hosts]
    # A kind of name that no constraint mentions would be allowed without limit.
    allowed = [*names, x509.DNSName("invalid"), x509.IPAddress(ipaddress.ip_address("0.0.0.0"))]
    subtrees = [x509.IPAddress(ipaddress.ip_network(n.value)) if isinstance(n, x509.IPAddress) else n for n in allowed]
    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    issuer, now = x509.Name.from_rfc4514_string(f"CN=loopguard run {os.urandom(4).hex()}"), datetime.now(UTC)

    def signed(subject: x509.Name, public: ec.EllipticCurvePublicKey, *extensions: x509.ExtensionType) -> bytes:
        lifetime = (now - timedelta(days=1), now + timedelta(days=365))
        builder = x509.CertificateBuilder(issuer, subject, public, x509.random_serial_number(), *lifetime)
        for extension in extensions:
            is_critical = isinstance(extension, x509.BasicConstraints | x509.NameConstraints)
            builder = builder.add_extension(extension, is_critical)
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    authority = signed(
        issuer,
        ca_key.public_key(),
        x509.BasicConstraints(ca=True, path_length=0),
        x509.NameConstraints(subtrees, None),
        _SIGNS_CERTIFICATES,
        x509.SubjectKeyIdentifier.from_public_key(ca_key.public_key()),
    )
    certificate = signed(
        x509.Name.from_rfc4514_string("CN=loopguard relay"),
        key.public_key(),
        x509.SubjectAlternativeName(names),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
    )
    password = os.urandom(32).hex().encode()
    encryption = serialization.BestAvailableEncryption(password)
    locked_key = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)
    return authority.decode(), Identity(certificate + locked_key, password)


def add_to_trust(authority: str, network: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Write each list of CAs that the user had, with the run's added, and return the variables that name them.

    REQUESTS_CA_BUNDLE and CURL_CA_BUNDLE stay unset if they were, as they would override a program's own choice.
    """
    usual = _read(ssl.get_default_verify_paths().openssl_cafile, *_SYSTEM_BUNDLES, certifi.where())
    usual += _keychains(folder) if sys.platform == "darwin" else ""
    openssls = _read(network["SSL_CERT_FILE"]) if "SSL_CERT_FILE" in network else usual
    for directory in filter(None, network.get("SSL_CERT_DIR", "").split(os.pathsep)):
        openssls += _read(*Path(directory).glob("*"))
    lists = {"LOOPGUARD_CA_BUNDLE": usual, "SSL_CERT_FILE": openssls, "NODE_EXTRA_CA_CERTS": ""}
    lists |= {name: _read(network[name]) for name in CA_FILES if name in network}
    paths = {name: folder / f"{name.lower()}.pem" for name in lists}
    for name, path in paths.items():
        path.unlink(missing_ok=True)  # the command may have left a link here
        path.write_text("\n".join([*dict.fromkeys(_CERTIFICATE.findall(lists[name])), authority]))
    return {name: str(path) for name, path in paths.items()}


def _general_name(host: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    return x509.DNSName(host)


def _read(*paths: str | Path) -> str:
    readable = (path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK))
    return "\n".join(Path(path).read_text("ascii", "ignore") for path in readable)


def _keychains(folder: Path) -> str:
    """Apple's roots and the certificates that the user or an administrator has trusted, without the distrusted."""

    def security(*args: str | Path) -> str:
        return subprocess.run(["security", *args], capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout

    is_trusted, exported = {}, folder / "trust-settings.plist"
    with suppress(FileNotFoundError):
        for domain in (["-d"], []):  # the user's word comes last
            security("trust-settings-export", *domain, exported)
            entries = plistlib.loads(exported.read_bytes())["trustList"] if exported.exists() else {}
            for digest, entry in entries.items():
                results = [each.get("kSecTrustSettingsResult") for each in entry.get("trustSettings", [])]
                is_trusted[digest.lower()] = _NEVER_TRUST not in results
        return "\n".join(
            pem
            for keychains in ([_APPLES_ROOTS], [])
            for pem in _CERTIFICATE.findall(security("find-certificate", "-a", "-p", *keychains))
            if is_trusted.get(sha1(ssl.PEM_cert_to_DER_cert(pem)).hexdigest(), bool(keychains))
        )
    return ""
