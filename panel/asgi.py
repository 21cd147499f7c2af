"""The ASGI application. It needs the supervisor, so run it with `pilothouse serve`."""

from typing import Any

from channels.auth import AuthMiddlewareStack
from channels.routing import ProtocolTypeRouter
from channels.security.websocket import WebsocketDenier
from django.conf import settings
from django.http.request import split_domain_port, validate_host
from servestatic import ServeStaticASGI

from panel.request_handler import ThreadedASGIHandler
from workbench.web.consumers import TabConsumer

Scope = dict[str, Any]


def is_own_origin(scope: Scope) -> bool:
    """Scheme and port count too: any other server on this host gets the panel's cookies."""
    headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
    origin, host = headers.get(b"origin"), headers.get(b"host", "")
    if origin in settings.CSRF_TRUSTED_ORIGINS:
        return True
    is_allowed_host = validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS)
    return is_allowed_host and origin == f"http://{host}" and not settings.SESSION_COOKIE_SECURE


async def _route_websocket(scope: Scope, receive: Any, send: Any) -> None:
    is_allowed = scope["path"].endswith("/ws") and is_own_origin(scope)
    consumer = TabConsumer if is_allowed and scope["user"].is_authenticated else WebsocketDenier
    await consumer.as_asgi()(scope, receive, send)  # type: ignore[arg-type]


_router: Any = ProtocolTypeRouter(
    {
        "websocket": AuthMiddlewareStack(_route_websocket),
        "http": ServeStaticASGI(
            ThreadedASGIHandler(),
            root=settings.STATIC_ROOT,
            prefix=settings.STATIC_URL,
            immutable_file_test=lambda *_: True,
        ),
    }
)


async def application(scope: Scope, receive: Any, send: Any) -> None:
    # Under a sub-path, a proxy may or may not strip the prefix.
    prefix = settings.FORCE_SCRIPT_NAME
    if prefix and not f"{scope['path']}/".startswith(f"{prefix}/"):
        scope = scope | {"path": prefix + scope["path"]}
    await _router(scope, receive, send)
