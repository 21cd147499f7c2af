"""Locks and migrates the data directory, and collects static files into it."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock, Timeout

from runtime_manager.common.atomic_files import ensure_private_directory, remove_tree
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import ConflictError
from runtime_manager.common.server_address import get_panel_url


@contextmanager
def acquire_data_directory_lock(advice: str) -> Iterator[None]:
    ensure_private_directory(get_config().data_dir)
    try:
        lock = FileLock(get_config().panel_lock_path).acquire(timeout=1)
    except Timeout:
        raise ConflictError(
            "panel_already_running",
            "A panel is already running on {directory}, at {url}. {advice}",
            directory=get_config().data_dir,
            url=get_panel_url(),
            advice=advice,
        ) from None
    with lock:
        yield


def migrate_database() -> None:
    get_config().data_dir.chmod(0o700)
    with FileLock(get_config().data_dir / "migrate.lock"):
        executor = MigrationExecutor(connection)
        loader = executor.loader
        unknown_migrations = loader.applied_migrations.keys() - loader.graph.nodes
        if any(app in loader.migrated_apps for app, _ in unknown_migrations):
            raise ConflictError(
                "data_from_newer_version",
                "This data is from a newer Pilothouse. Install that version.",
            )
        if executor.migration_plan(loader.graph.leaf_nodes()):
            call_command("migrate", verbosity=0, interactive=False)


def collect_static_files() -> None:
    marker_file = settings.STATIC_ROOT.with_suffix(".done")
    if not marker_file.exists():
        remove_tree(settings.STATIC_ROOT.parent)
        # Skip the unused builds that the installed apps ship.
        unused_patterns = ["ext", "*-4*", "htmx-2.js", "*.map", "redoc*"]
        call_command(
            "collectstatic", verbosity=0, interactive=False, ignore_patterns=unused_patterns
        )
        marker_file.touch()
