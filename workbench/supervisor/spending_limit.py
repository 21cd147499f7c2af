"""Holds a run that has reached its session's spending limit or token limit."""

from workbench.executors import run_in_database_thread
from workbench.models import Dialog
from workbench.runs import limits
from workbench.supervisor.session_publisher import SessionPublisher
from workbench.tools.user_input import UserInputWaiter


class LimitEnforcer:
    def __init__(
        self, publisher: SessionPublisher, user_input: UserInputWaiter, has_price: bool
    ) -> None:
        self._publisher, self._user_input, self._has_price = publisher, user_input, has_price

    async def find_reached_limit(self) -> limits.LimitReached | None:
        session = self._publisher.session
        if not (session.spending_limit or session.token_limit):
            return None
        return await run_in_database_thread(limits.find_reached_limit, session.pk, self._has_price)

    async def enforce_limits(self) -> limits.LimitReached | None:
        """Asks for a new limit while one is reached. Returns the limit that was not raised."""
        session_id = self._publisher.session.pk
        while limit := await self.find_reached_limit():
            dialog = Dialog(
                session_id=session_id, method=limit.method, title=limit.title, text=limit.suggestion
            )
            if (answer := await self._user_input.ask_dialog(dialog)) is None:
                return limit
            await run_in_database_thread(limits.save_limit, session_id, limit.method, answer)
        return None
