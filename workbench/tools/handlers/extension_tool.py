"""The tools of extensions and MCP servers, which Pi executes once they are authorized."""

import json

from runtime_manager.common.records import Json
from runtime_manager.pi.requests import ExtensionToolRequest
from workbench.models import Approval
from workbench.policy.secret_masker import reject_placeholders
from workbench.tools.handlers.base import ToolHandler


class ExtensionToolHandler(ToolHandler[ExtensionToolRequest]):
    kind = Approval.Kind.TOOL
    is_delegated = True

    async def validate(self) -> None:
        self.approval.target = self.request.tool
        self.approval.detail = json.dumps(self.request.input, indent=2, ensure_ascii=False)
        reject_placeholders(self.approval.detail)

    async def execute(self) -> Json:
        return {}
