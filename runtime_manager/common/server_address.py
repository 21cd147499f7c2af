"""The panel's base URL, for links that are built outside a request."""

from runtime_manager.common.atomic_files import write_atomically
from runtime_manager.common.config import get_config

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8314


def save_listening_address(host: str, port: int) -> None:
    host = {"0.0.0.0": DEFAULT_HOST, "::": "::1"}.get(host, host)
    address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    write_atomically(get_config().data_dir / "address", address.encode())


def get_listening_url() -> str:
    """Return the URL of the running panel, or of the most recent one."""
    try:
        return (get_config().data_dir / "address").read_text()
    except FileNotFoundError:
        return f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"


def get_panel_url() -> str:
    return get_config().public_url or get_listening_url()
