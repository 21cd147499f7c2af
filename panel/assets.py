"""The location of templates and static files, and the static files' cache-busting version."""

import hashlib
from importlib.metadata import distribution, version
from pathlib import Path

# In a wheel, templates/ and static/ are inside this package.
_PACKAGE_DIRECTORY = Path(__file__).resolve().parent
ASSET_ROOT = (
    _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "templates").is_dir() else _PACKAGE_DIRECTORY.parent
)
# django-ninja is not in INSTALLED_APPS, because every command would then import it.
SWAGGER_UI_DIRECTORY = Path(str(distribution("django-ninja").locate_file("ninja/static")))


def compute_static_version() -> str:
    digest = hashlib.sha256(f"{version('django-htmx')} {version('django-ninja')}".encode())
    for file in sorted((ASSET_ROOT / "static").rglob("*.*")):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:10]
