"""Project path resolution, compared with the kernel's on real symlinks."""

import os
import random

import pytest

from runtime_manager.common.exceptions import ApplicationError
from workbench.filesystem import resolve_project_path


@pytest.mark.parametrize("seed", range(10))
def test_accepted_path_matches_kernel_resolution_and_is_inside_the_project(tmp_path, project, seed):
    rng, sibling = random.Random(seed), tmp_path / "project-two"
    segments = [
        "a",
        "a",
        "file",
        "l0",
        "l1",
        "l2",
        "loop",
        "escape",
        "..",
        ".",
        "project-two",
        "new",
    ]

    def generate_path():
        prefix = rng.choice(["", "", "", f"{project}/", f"{sibling}/"])
        return prefix + "/".join(rng.choices(segments, k=rng.randint(1, 4)))

    for directory in (project, project / "a", sibling):
        directory.mkdir(exist_ok=True)
        (directory / "file").touch()
        (directory / "loop").symlink_to("loop")
        (directory / "escape").symlink_to(sibling)
        for name in ("l0", "l1", "l2"):
            (directory / name).symlink_to(generate_path())
    accepted_count = 0
    for requested_path in ["loop/../escape/file", *(generate_path() for _ in range(300))]:
        real_path = (
            (project / requested_path).resolve()
            if os.path.exists(project / requested_path)
            else None
        )
        try:
            path = resolve_project_path(project, requested_path)
        except ApplicationError:
            assert real_path is None or not real_path.is_relative_to(project), requested_path
            continue
        accepted_count += 1
        assert path.is_relative_to(project), requested_path
        assert not any(os.path.islink(component) for component in (path, *path.parents)), (
            requested_path
        )
        assert real_path is None or path.samefile(project / requested_path), requested_path
    assert accepted_count > 20


@pytest.mark.parametrize(
    "requested_path", ["a\0b", "x" * 300, "a/" * 3000, "key"], ids=lambda path: repr(path[:3])
)
def test_invalid_or_protected_path_is_rejected(project, requested_path):
    with pytest.raises(ApplicationError):
        resolve_project_path(project, requested_path, [project / "key"])
