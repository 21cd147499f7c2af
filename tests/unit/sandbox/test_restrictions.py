"""The fix that `doctor` prints when no sandbox starts."""

from pathlib import Path

import pytest

from tests.support.commands import write_file
from workbench.sandbox.restrictions import describe_sandbox_fix

CASES = {
    "Ubuntu 24.04": (
        {"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1\n"},
        '"/opt/bwrap" flags=(unconfined) { userns, }\' | sudo tee /etc/apparmor.d/',
    ),
    "Docker": (
        {
            ".dockerenv": "",
            "proc/self/status": "Seccomp:\t2\n",
            "proc/self/attr/current": "docker-default (enforce)\n",
        },
        "(seccomp, AppArmor). Start it with `docker run --security-opt seccomp=unconfined",
    ),
    "sysctl": ({"proc/sys/user/max_user_namespaces": "0\n"}, "user.max_user_namespaces=15000"),
}


@pytest.mark.parametrize("name", CASES)
def test_restriction_is_named_with_its_fix(tmp_path, name):
    files, expected_text = CASES[name]
    assert describe_sandbox_fix(Path("/opt/bwrap"), tmp_path) == ""
    for path, text in files.items():
        write_file(tmp_path / path, text)
    assert expected_text in describe_sandbox_fix(Path("/opt/bwrap"), tmp_path)
