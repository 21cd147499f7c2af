"""Configuring and testing the notification webhook."""

from runtime_manager.permissions import Actor, Permission, require_permission
from workbench.notifications import webhook


def set_webhook(actor: Actor, url: str, style: str) -> None:
    require_permission(actor, Permission.ADMIN)
    webhook.set_webhook(url, style)


def remove_webhook(actor: Actor) -> None:
    require_permission(actor, Permission.ADMIN)
    webhook.remove_webhook()


def send_test_webhook(actor: Actor) -> None:
    require_permission(actor, Permission.ADMIN)
    webhook.send_test_webhook()
