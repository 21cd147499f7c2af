"""Pi packages: installed without scripts, and loaded only while their content is trusted."""

import hashlib
import os
import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from runtime_manager.common.atomic_files import (
    ensure_private_directory,
    remove_tree,
    write_atomically,
)
from runtime_manager.common.exceptions import InvalidInputError, NotFoundError
from runtime_manager.common.records import Json, get_object_field, get_string_field, parse_record
from runtime_manager.runtime.npm import run_npm
from runtime_manager.runtime.state import get_active_runtime
from workbench.projects.global_resources import (
    create_staging_directory,
    get_resources_path,
    lock_resources,
)
from workbench.projects.resources import compute_file_digest

_NPM_SOURCE = re.compile(
    r"(?:npm:)?((?:@\w[\w.-]*/)?\w[\w.-]*(?:@[\w^~<>=*][\w.^~<>=*+-]*)?)", re.ASCII
)
_RESOURCE_TYPES = ("extensions", "skills", "prompts")
_NPM_OPTIONS = (
    *("--save", "--legacy-peer-deps", "--omit=dev", "--no-package-lock", "--no-install-links"),
    # npm builds a Git dependency by running its scripts.
    *("--allow-git=none", "--git=false"),
    "--fetch-timeout=60000",
)


@dataclass(frozen=True)
class Package:
    root: Path
    """npm's prefix. Its `node_modules` has the package and the dependencies."""

    @property
    def id(self) -> str:
        return self.root.name

    @cached_property
    def name(self) -> str:
        return next(iter(get_object_field(_read_manifest(self.root), "dependencies")), self.id)

    @property
    def directory(self) -> Path:
        return self.root / "node_modules" / self.name

    @property
    def version(self) -> str:
        return get_string_field(_read_manifest(self.directory), "version")

    @property
    def contents(self) -> dict[str, list[str]]:
        """Maps each resource type to the manifest's patterns, or else to the directory's files."""
        manifest = get_object_field(_read_manifest(self.directory), "pi")
        contents = {
            name: manifest.get(name)
            if manifest
            else sorted(path.name for path in self.directory.glob(f"{name}/*"))
            for name in _RESOURCE_TYPES
        }
        return {
            name: list(map(str, paths))
            for name, paths in contents.items()
            if paths and isinstance(paths, list)
        }

    @cached_property
    def digest(self) -> str:
        """Covers the dependencies too. Paths are relative, so a restored backup stays trusted."""
        digest, root = hashlib.sha256(), str(self.root / "node_modules")
        try:
            for entry in _scan_files(root):
                content = (
                    hashlib.sha256(b"link" + os.fsencode(os.readlink(entry))).digest()
                    if entry.is_symlink()
                    else compute_file_digest(entry.path)
                )
                digest.update(os.fsencode(entry.path.removeprefix(root)) + b"\0" + content)
        except OSError:
            digest.update(b"unreadable")
        digest.update(self.name.encode())
        return digest.hexdigest()

    @property
    def trust_file(self) -> Path:
        return self.root / "trusted-digest"

    @property
    def trusted_digest(self) -> str:
        try:
            return self.trust_file.read_text()
        except FileNotFoundError:
            return ""

    @property
    def is_trusted(self) -> bool:
        return bool(self.trusted_digest) and self.trusted_digest == self.digest

    def set_trusted_digest(self, digest: str) -> None:
        write_atomically(self.trust_file, digest.encode())


def _read_manifest(directory: Path) -> Json:
    try:
        content = (directory / "package.json").read_bytes()
    except OSError:
        return {}
    return parse_record(content.removeprefix(b"\xef\xbb\xbf")) or {}


def _scan_files(directory: str) -> Iterator[os.DirEntry[str]]:
    """Yields files and symlinks, in a stable order. It follows no symlink."""
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
        if entry.is_dir(follow_symlinks=False):
            yield from _scan_files(entry.path)
        else:
            yield entry


def list_packages() -> list[Package]:
    packages = map(Package, get_resources_path("packages").glob("*/"))
    return sorted(packages, key=lambda package: package.name)


def get_package(package_id: str) -> Package:
    for package in list_packages():
        if package.id == package_id:
            return package
    raise NotFoundError("package_not_found", "That package is not installed. Reload the page.")


def install_package(source: str) -> Package:
    """Replaces another version of the package. New content is not trusted."""
    with create_staging_directory() as staging_directory:
        specifier = _build_specifier(source.strip(), staging_directory)
        root = ensure_private_directory(staging_directory / "package")
        (root / "package.json").write_text("{}")
        arguments = ("install", specifier, *_NPM_OPTIONS)
        run_npm(get_active_runtime(), root, staging_directory, *arguments, on_line=lambda _: None)
        staged = Package(root)
        _validate_package(staged)
        # npm's record of the installation has the staging directory's path.
        (root / "node_modules/.package-lock.json").unlink(missing_ok=True)
        with lock_resources():
            previous_versions = [other for other in list_packages() if other.name == staged.name]
            for previous in previous_versions:
                if previous.digest == staged.digest:
                    return previous
            for previous in previous_versions:
                remove_tree(previous.root)
            packages_directory = ensure_private_directory(get_resources_path("packages"))
            return Package(root.rename(packages_directory / staged.digest[:16]))


def _build_specifier(source: str, staging_directory: Path) -> str:
    if match := _NPM_SOURCE.fullmatch(source):
        return match[1]
    directory = Path(os.path.expanduser(source.replace("\0", "")))
    if not directory.is_absolute():
        raise InvalidInputError(
            "invalid_package_source",
            "Enter npm:NAME, npm:NAME@VERSION or a folder's full path. "
            "For a Git repository, clone it and enter its folder.",
        )
    if not get_string_field(_read_manifest(directory), "name"):
        raise InvalidInputError(
            "package_manifest_missing",
            "{directory} has no package.json with a name. Check the path.",
            directory=directory,
        )

    def filter_member(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        name = Path(member.name).name
        is_excluded = name in (".git", "node_modules", ".npmrc") or name.startswith(".env")
        return None if is_excluded else member

    # Given the directory, npm would link to it, or run its `prepare` script to pack it.
    archive_path = staging_directory / "package.tar"
    try:
        with tarfile.open(archive_path, "w") as archive:
            archive.add(directory.resolve(), "package", filter=filter_member)
    except OSError as error:
        raise InvalidInputError(
            "package_copy_failed", "The package could not be copied: {cause}.", cause=error
        ) from None
    return str(archive_path)


def _validate_package(package: Package) -> None:
    if not package.contents:
        raise InvalidInputError(
            "not_a_pi_package",
            "{name} has no extensions, skills or prompts for Pi. Check the package's name.",
            name=package.name,
        )
    modules_directory = (package.root / "node_modules").resolve()
    for entry in _scan_files(str(modules_directory)):
        if entry.is_symlink() and modules_directory not in Path(entry).resolve().parents:
            raise InvalidInputError(
                "package_links_outside",
                "{name} depends on {path}, which is outside the package, so trust cannot cover it. "
                "Use a version whose dependencies are in a registry.",
                name=package.name,
                path=entry.name,
            )
