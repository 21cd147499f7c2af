"""Proxy and TLS configuration for outbound HTTP requests."""

import os
import ssl
from functools import cache
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import InvalidInputError

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


@cache
def get_tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    # Private certificate authorities often omit extensions that strict verification requires.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if ca_path := get_config().extra_ca:
        try:
            context.load_verify_locations(ca_path)
        except ssl.SSLError:
            raise InvalidInputError(
                "invalid_ca_file",
                "{path} holds no certificate. PILOTHOUSE_EXTRA_CA takes PEM.",
                path=ca_path,
            ) from None
    return context


def get_proxy_url(url: URL) -> str | None:
    host = url.host or ""
    if host in LOOPBACK_NAMES or proxy_bypass(host):
        return None
    return get_config().proxy or getproxies().get(url.scheme)


def create_http_client(read_timeout_seconds: float) -> aiohttp.ClientSession:
    """Create a client without cookie storage. The timeout applies to each socket read."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=get_tls_context()),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(
            sock_connect=min(20, read_timeout_seconds), sock_read=read_timeout_seconds
        ),
    )


def build_download_environment(scratch_directory: Path) -> dict[str, str]:
    """Return the proxy, registry and CA settings as environment variables for npm and rattler."""
    config, variables = get_config(), {}
    if config.proxy:
        for name in ("http_proxy", "https_proxy", "npm_config_proxy", "npm_config_https_proxy"):
            variables[name] = variables[name.upper()] = config.proxy
    if config.npm_registry:
        variables["npm_config_registry"] = variables["NPM_CONFIG_REGISTRY"] = config.npm_registry
    if config.extra_ca:
        sources = (ssl.get_default_verify_paths().cafile, os.getenv("NODE_EXTRA_CA_CERTS"))
        ca_paths = [Path(source) for source in sources if source and os.path.isfile(source)]
        bundle = scratch_directory / "certificates.pem"
        bundle.write_bytes(b"\n".join(file.read_bytes() for file in [*ca_paths, config.extra_ca]))
        variables["SSL_CERT_FILE"] = variables["NODE_EXTRA_CA_CERTS"] = str(bundle)
    return variables
