"""Profiles and MCP configuration are read as editors save them."""

import pytest

from runtime_manager.common.exceptions import InvalidInputError
from workbench.profiles.loader import read_toml
from workbench.projects.resources import ResourceKind, discover_resources

VS_CODE_CONFIG = """{
  // Comments and trailing commas are allowed.
  "servers": {
    "büro": {"type": "stdio", "command": "node", "args": ["${workspaceFolder}/server.js"]},
    "asks": {"command": "node", "env": {"KEY": "${input:key}"}},
  },
}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_vs_code_mcp_config_is_accepted(tmp_path, encoding):
    (tmp_path / ".mcp.json").write_text(VS_CODE_CONFIG, encoding)
    (tmp_path / "server.js").touch()
    resources = discover_resources(tmp_path, ResourceKind.MCP)
    assert resources.names == [f"büro: node {tmp_path}/server.js"]
    assert tmp_path / "server.js" in resources.files
    assert resources.problem.startswith("asks is left out")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (bytes(range(256)), "not valid JSON"),
        (b'{"server": {}}', "has no key mcpServers or servers"),
        (b'{"servers": {"\xa3": {}}}', "uncertain"),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_invalid_mcp_config_has_a_problem(tmp_path, content, expected):
    (tmp_path / ".mcp.json").write_bytes(content)
    assert expected in discover_resources(tmp_path, ResourceKind.MCP).problem


def test_profile_file_of_uncertain_encoding_must_declare_it(tmp_path):
    (tmp_path / "a.toml").write_bytes(b'price = "\xa312.50"')
    with pytest.raises(InvalidInputError, match=r"encoding of a\.toml is uncertain"):
        read_toml(tmp_path, "a.toml")
    (tmp_path / "a.toml").write_bytes(b'# coding: Windows-1252\nprice = "\xa312.50"')
    assert read_toml(tmp_path, "a.toml") == {"price": "£12.50"}
