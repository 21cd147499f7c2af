"""Adapts `workbench.pagination` to list pages that have an "Older" link."""

from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest

from workbench.pagination import paginate_by_id
from workbench.web.forms import BeforeForm


def build_page_context(request: HttpRequest, rows: QuerySet[Any]) -> dict[str, Any]:
    """The template context for the newest `rows` with an id below the parameter `before`."""
    cursor = str(BeforeForm.parse(request.GET)["before"] or "")
    page = paginate_by_id(rows, cursor, newest_first=True)
    return {"rows": page.items, "next_cursor": page.next_cursor}
