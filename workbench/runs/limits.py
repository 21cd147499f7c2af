"""A session's spending limit and token limit."""

from dataclasses import dataclass
from uuid import UUID

from django.utils.translation import gettext

from runtime_manager.templatetags.basics import format_dollars
from workbench.history.index import update_index
from workbench.models import Dialog, HistoryIndex, Session

# How a spending limit converts for a model without a price: $10 for a million tokens.
TOKENS_PER_DOLLAR = 100_000


@dataclass(frozen=True)
class LimitReached:
    method: Dialog.Method
    title: str
    suggestion: str

    @property
    def stop_reason(self) -> str:
        if self.method == Dialog.Method.LIMIT:
            return gettext("The spending limit was reached.")
        return gettext("The token limit was reached.")


def get_token_limit(session: Session, index: HistoryIndex, has_price: bool) -> int | None:
    """The session's own token limit, or else what is left of its spending limit in tokens."""
    if session.token_limit or has_price or not session.spending_limit:
        return session.token_limit
    remaining_dollars = max(0, session.spending_limit - index.cost)
    return index.tokens - index.unpriced_tokens + round(remaining_dollars * TOKENS_PER_DOLLAR)


def find_reached_limit(session_id: UUID, has_price: bool) -> LimitReached | None:
    session = Session.objects.get(pk=session_id)
    index = update_index(session)
    if (token_limit := session.token_limit) and index.tokens >= token_limit:
        return LimitReached(
            Dialog.Method.TOKEN_LIMIT,
            gettext("This session has used {tokens:,} tokens, and its limit is {limit:,}.").format(
                tokens=index.tokens, limit=token_limit
            ),
            f"{index.tokens + max(token_limit, TOKENS_PER_DOLLAR):,}",
        )
    if not (limit := session.spending_limit):
        return None
    cost = index.cost
    template = gettext("This session has cost {cost}, and its limit is {limit}.")
    if not has_price and not token_limit:
        cost += index.unpriced_tokens / TOKENS_PER_DOLLAR
        template = gettext(
            "The model has no price, so {rate:,} tokens count as a dollar. "
            "This session's {tokens:,} tokens count as {cost}, and its limit is {limit}."
        )
    if cost < limit:
        return None
    title = template.format(
        rate=TOKENS_PER_DOLLAR,
        tokens=index.tokens,
        cost=format_dollars(cost),
        limit=format_dollars(limit),
    )
    return LimitReached(Dialog.Method.LIMIT, title, f"{cost + max(limit, 0.01):.2f}")


def save_limit(session_id: UUID, method: Dialog.Method, answer: str) -> None:
    """`answer` was validated when it was given. A blank one removes the spending limit."""
    sessions = Session.objects.filter(pk=session_id)
    if method == Dialog.Method.LIMIT:
        sessions.update(spending_limit=float(answer or 0) or None)
    else:
        sessions.update(token_limit=int(answer))
