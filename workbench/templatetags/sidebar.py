"""Template tags for the sidebar."""

from django import template

from runtime_manager.permissions import get_request_actor
from workbench.notifications import pending_items
from workbench.web import sidebar

register = template.Library()


@register.simple_tag(takes_context=True)
def get_session_batch(context: template.RequestContext) -> sidebar.SessionBatch:
    return sidebar.get_session_batch(get_request_actor(context.request))


@register.simple_tag(takes_context=True)
def count_pending_items(context: template.RequestContext) -> int:
    return pending_items.count_pending_items(get_request_actor(context.request))
