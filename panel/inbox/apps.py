"""The inbox's Django app configuration."""

from django.apps import AppConfig


class InboxConfig(AppConfig):
    name = "panel.inbox"

    def ready(self) -> None:
        from panel.inbox.pending_items import InboxPendingItems
        from panel.inbox.visibility import register_conditions
        from workbench.notifications.pending_items import pending_item_sources

        pending_item_sources.append(InboxPendingItems())
        register_conditions()
