"""The certificates with which the proxy terminates TLS for a mirror, to add its credentials.

Commands use a mirror's real address, so lock files are the same as outside the sandbox.
"""

import os
import re
import ssl
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from tempfile import NamedTemporaryFile

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID

from runtime_manager.common.config import get_config
from workbench.sandbox.mirrors import read_npm_settings, read_pip_settings, read_text

CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT"),
    *("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
)
VALIDITY = timedelta(days=365)
_PEM_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----")
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


class MirrorCertificates:
    """One sandbox's certificate authority. Its key signs one certificate, and is discarded."""

    def __init__(self, hosts: Collection[str]) -> None:
        authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        # Only keyCertSign and cRLSign.
        key_usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        authority = _sign_certificate(
            "Pilothouse sandbox",
            authority_key,
            authority_key,
            {x509.BasicConstraints(ca=True, path_length=0): True, key_usage: True},
        )
        names = x509.SubjectAlternativeName(map(_build_general_name, hosts))
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        certificate = _sign_certificate("Mirror", key, authority_key, {names: False, usage: False})
        pem = serialization.Encoding.PEM
        self.server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with NamedTemporaryFile() as file:
            key_format = serialization.PrivateFormat.PKCS8
            file.write(key.private_bytes(pem, key_format, serialization.NoEncryption()))
            file.write(certificate.public_bytes(pem))
            file.flush()
            self.server_context.load_cert_chain(file.name)
        trusted_certificates = _read_trusted_certificates()
        self.client_context = ssl.create_default_context()
        self.client_context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        for trusted_certificate in trusted_certificates:
            with suppress(ssl.SSLError):
                self.client_context.load_verify_locations(cadata=trusted_certificate)
        self._certificates = [*trusted_certificates, authority.public_bytes(pem).decode()]

    def build_bundle(self) -> str:
        return "\n".join(self._certificates)

    def build_java_trust_store(self) -> bytes:
        entries = []
        for index, text in enumerate(self._certificates):
            with suppress(ValueError):
                certificate = x509.load_pem_x509_certificate(text.encode())
                entries.append(pkcs12.PKCS12Certificate(certificate, b"ca%d" % index))
        return pkcs12.serialize_java_truststore(entries, serialization.NoEncryption())


def _read_trusted_certificates() -> list[str]:
    """Only certificates are taken from these files, which can also hold a private key."""
    paths: list[str | Path | None] = [ssl.get_default_verify_paths().cafile, *_SYSTEM_BUNDLES]
    paths += [get_config().extra_ca, *map(os.getenv, CERTIFICATE_VARIABLES)]
    paths += [read_pip_settings().get("cert"), read_npm_settings().get("cafile")]
    text = "".join(map(read_text, dict.fromkeys(filter(None, paths))))
    return list(dict.fromkeys(_PEM_CERTIFICATE.findall(text)))


def _build_general_name(host: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ip_address(host))
    return x509.DNSName(host)


def _sign_certificate(
    subject: str,
    key: ec.EllipticCurvePrivateKey,
    authority_key: ec.EllipticCurvePrivateKey,
    extensions: dict[x509.ExtensionType, bool],
) -> x509.Certificate:
    """`extensions` maps each to whether it is critical."""
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string("CN=Pilothouse sandbox"),
        subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now.replace(tzinfo=None) - timedelta(days=1),
        not_valid_after=now.replace(tzinfo=None) + VALIDITY,
    )
    identifiers: dict[x509.ExtensionType, bool] = {
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()): False,
        x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()): False,
    }
    for extension, is_critical in (extensions | identifiers).items():
        builder = builder.add_extension(extension, is_critical)
    return builder.sign(authority_key, hashes.SHA256())
