"""Constructs the supervisor and the services in order, and serves them with Daphne."""

import ctypes
import gc
import os
import resource
import socket
import sys
import threading
import webbrowser
from contextlib import suppress

import psutil
from django.conf import settings

from panel.accounts.actions import create_login_link, has_owner_password
from panel.inbox import service as inbox
from panel.inbox import tasks
from panel.server import daphne_adapter, data_directory
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import UnavailableError
from runtime_manager.common.server_address import get_panel_url, save_listening_address
from runtime_manager.permissions import COMMAND_LINE_ACTOR
from runtime_manager.runtime.background import install_at_first_start, terminate_installers
from workbench.event_bus.bus import event_bus
from workbench.supervisor.supervisor import Supervisor
from workbench.workers.rpc_process import RpcProcessBackend


@data_directory.acquire_data_directory_lock(
    "Use that one, or set PILOTHOUSE_DATA_DIR for a second."
)
def run_server(host: str, port: int, open_browser: bool) -> None:
    _raise_open_file_limit()
    listener = _create_listener(host, port)
    data_directory.migrate_database()
    data_directory.collect_static_files()
    settings.ALLOWED_HOSTS += _list_host_names(host)
    save_listening_address(host, listener.getsockname()[1])
    supervisor = Supervisor(RpcProcessBackend(), event_bus)
    supervisor.start(daphne_adapter.get_event_loop())
    install_at_first_start()
    inbox.start_inbox_service()

    from panel.asgi import application  # It reads the static files, which exist only now.

    print(
        f"Pilothouse is at {get_panel_url()}/, with its data in {get_config().data_dir}", flush=True
    )
    if sys.stdout.isatty() or not has_owner_password():  # A log must not hold a login link.
        link = create_login_link(COMMAND_LINE_ACTOR)
        print(f"Sign in with this link, which works once: {link}", flush=True)
        if open_browser and _has_display() and not has_owner_password():
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()

    async def shut_down() -> None:
        terminate_installers()
        tasks.shutdown_event.set()
        await supervisor.shut_down()

    # The loop waits up to this long for the GIL while another thread renders.
    sys.setswitchinterval(0.0003)
    _release_startup_memory()
    daphne_adapter.run_daphne(application, listener, shut_down)


def _release_startup_memory() -> None:
    """Return to the OS what migrations and the compression of static files have freed."""
    gc.collect()
    with suppress(AttributeError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=256)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise UnavailableError(
            "listen_failed",
            "Cannot listen on {host}:{port} ({reason}). Choose another --host or --port.",
            host=host,
            port=port,
            reason=reason,
        ) from None
    listener.setblocking(False)
    # Connections inherit it. Without it, a small frame can wait 40 ms for the one before.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _list_host_names(host: str) -> list[str]:
    """The names by which a browser can reach this listener."""
    names = [host]
    if host in ("0.0.0.0", "::"):
        addresses = (a for interface in psutil.net_if_addrs().values() for a in interface)
        names = [a.address for a in addresses if a.family in (socket.AF_INET, socket.AF_INET6)]
        names += [socket.gethostname(), f"{socket.gethostname()}.local"]
    return [f"[{name}]" if ":" in name else name for name in names]


def _has_display() -> bool:
    """Without one, `webbrowser` would start a text browser and consume the one-time link."""
    return sys.platform == "darwin" or bool(os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY"))


def _raise_open_file_limit() -> None:
    """A worker takes a dozen descriptors, and many systems start a process with 1,024 or 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))
