"""The inbox's rows that a confined actor sees. The inbox belongs to its profile."""

from django.db.models import Q

from panel.inbox.models import Case, Draft, Inbox, Mail, Original
from runtime_manager.permissions import Actor, may_use_profile, sees_only_own_sessions
from workbench.visibility import CONDITION_BUILDERS, filter_visible


def get_inbox_profile_id() -> int | None:
    return Inbox.objects.values_list("profile", flat=True).first()


def _build_mail_condition(actor: Actor) -> Q:
    if not may_use_profile(actor, get_inbox_profile_id()):
        return Q(pk__in=[])
    return Q(creator_token_id=actor.token_id) if sees_only_own_sessions(actor) else Q()


def _build_mail_row_condition(actor: Actor) -> Q:
    return Q(mail__in=filter_visible(actor, Mail))


def _build_case_condition(actor: Actor) -> Q:
    return Q(pk__in=filter_visible(actor, Mail).values("case"))


def _build_inbox_condition(actor: Actor) -> Q:
    is_visible = may_use_profile(actor, get_inbox_profile_id())
    return Q() if is_visible and not sees_only_own_sessions(actor) else Q(pk__in=[])


def register_conditions() -> None:
    CONDITION_BUILDERS[Mail] = _build_mail_condition
    CONDITION_BUILDERS[Draft] = CONDITION_BUILDERS[Original] = _build_mail_row_condition
    CONDITION_BUILDERS[Case] = _build_case_condition
    CONDITION_BUILDERS[Inbox] = _build_inbox_condition
