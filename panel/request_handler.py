"""Django's ASGI handler, with the middleware and the view of a request in one thread."""

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.http import HttpRequest, HttpResponseBase


class ThreadedASGIHandler(ASGIHandler):
    """Every view is synchronous.

    By default each middleware hook returns to the event loop, which is slow while many sessions
    stream. With a synchronous middleware, the thread would instead wait for the loop, and block
    the exit once that has stopped.
    """

    def load_middleware(self, is_async: bool = False) -> None:
        super().load_middleware(is_async=False)

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        return await sync_to_async(self.get_response)(request)
