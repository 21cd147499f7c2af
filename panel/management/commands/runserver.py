"""`manage.py runserver`: runs the whole panel under Django's autoreloader."""

import os
from typing import Any

from django.core.management.commands import runserver
from django.dispatch import receiver
from django.utils.autoreload import BaseReloader, autoreload_started

from panel.assets import ASSET_ROOT
from runtime_manager.common.exceptions import ApplicationError
from runtime_manager.common.server_address import DEFAULT_PORT


@receiver(autoreload_started)
def watch_static_files(sender: BaseReloader, **_: Any) -> None:
    """Restart on a change, because static files are versioned and collected at start-up."""
    sender.watch_dir(ASSET_ROOT / "static", "**/*.*")


class Command(runserver.Command):
    help = "Runs the whole panel, and restarts it when the code changes."
    default_port = str(DEFAULT_PORT)
    addr: str
    port: str

    def inner_run(self, *args: Any, **options: Any) -> None:
        from panel.server.startup import run_server

        try:
            run_server(self.addr, int(self.port), open_browser=False)
        except ApplicationError as error:
            self.stderr.write(f"Error: {error}")
            # This runs in a reloader thread, where an exception would not exit the process.
            os._exit(1)
