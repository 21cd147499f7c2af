"""The API's routers, OpenAPI document and reference page."""

from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import path
from ninja import NinjaAPI
from ninja.openapi.schema import OpenAPISchema

from panel.api import (
    approvals,
    changes,
    channels,
    conversation,
    inbox,
    profiles,
    prompts,
    rules,
    runtime,
    sessions,
)
from panel.api.errors import add_exception_handlers


class Api(NinjaAPI):
    def get_openapi_schema(self, **options: Any) -> OpenAPISchema:
        schema = super().get_openapi_schema(**options)
        for route_path, operations in schema["paths"].items():
            for operation in operations.values():
                description = operation.get("description", "")
                operation["description"] = (
                    f"{description}\n\nScope: `{operation['x-scope']}`.".strip()
                )
                if route_path.endswith("/events"):
                    content = operation["responses"][200]["content"]
                    event = content.pop("application/json")["schema"]
                    data = {"contentMediaType": "application/json", "contentSchema": event}
                    frame_schema = {
                        "type": "object",
                        "properties": {"data": {"type": "string", **data}},
                    }
                    content["text/event-stream"] = {"schema": frame_schema}
        return schema

    def get_openapi_operation_id(self, operation: Any) -> str:
        return str(operation.view_func.__name__)


api = Api(
    title="Pilothouse",
    version="1",
    description="Get a token with `pilothouse token create NAME`, and enter it under Authorize.",
    urls_namespace="api",
    docs_url=None,
)
add_exception_handlers(api)
for module in (
    sessions,
    prompts,
    conversation,
    approvals,
    changes,
    inbox,
    profiles,
    channels,
    rules,
    runtime,
):
    api.add_router("", module.router)


@login_not_required
def show_reference(request: HttpRequest) -> HttpResponse:
    return render(request, "api.html")


urlpatterns = [path("docs", show_reference), path("", api.urls)]
