"""Inbox lookups by id. Each checks the actor's permission, and raises Http404 for an unknown id."""

from django.shortcuts import get_object_or_404

from panel.inbox.models import Case, Customer, Draft, Mail, Original, Version
from runtime_manager.permissions import Actor, Permission, require_permission
from workbench.lookups import list_visible


def get_mail(actor: Actor, mail_id: int) -> Mail:
    return get_object_or_404(list_visible(actor, Mail), pk=mail_id)


def get_original(actor: Actor, mail_id: int) -> Original:
    return get_object_or_404(list_visible(actor, Original), pk=mail_id)


def get_case(actor: Actor, case_id: int) -> Case:
    return get_object_or_404(list_visible(actor, Case), pk=case_id)


def get_draft(actor: Actor, draft_id: int) -> Draft:
    return get_object_or_404(list_visible(actor, Draft), pk=draft_id)


def get_version(actor: Actor, draft: Draft, version_id: int) -> Version:
    require_permission(actor, Permission.READ)
    return get_object_or_404(draft.versions, pk=version_id)


def get_customer(actor: Actor, customer_id: int) -> Customer:
    return get_object_or_404(list_visible(actor, Customer), pk=customer_id)
