"""Rebasing exclusion patterns onto a search directory."""

import random
from pathlib import Path

from pathspec import GitIgnoreSpec

from workbench.policy.secret_files import rebase_patterns


def test_rebased_pattern_matches_the_same_files_from_any_directory():
    rng = random.Random(1)
    for _ in range(3000):
        parts = rng.choices(["a", "b", "**", "[ab]", "c*"], k=rng.randint(0, 3))
        pattern = "/".join([*parts, rng.choice(["a", "b", "c*"])])
        pattern = rng.choice(["", "/"]) + pattern + rng.choice(["", "/", "/**"])
        directory, file = (
            Path(*rng.choices("abc", k=rng.randint(min_depth, 3))) for min_depth in (0, 1)
        )
        expected = GitIgnoreSpec.from_lines([pattern]).match_file(directory / file)
        actual = GitIgnoreSpec.from_lines(rebase_patterns(directory, [pattern])).match_file(file)
        assert actual == expected, (pattern, directory, file)
