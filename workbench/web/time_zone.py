"""The viewer's time zone, which `static/js/time-zone.js` stores in a cookie."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django.http import HttpRequest

TIME_ZONE_COOKIE = "time_zone"


def get_request_time_zone(request: HttpRequest) -> ZoneInfo:
    """UTC if the cookie is absent, as in a program's request, or is not an IANA name."""
    try:
        return ZoneInfo(request.COOKIES.get(TIME_ZONE_COOKIE, "UTC"))
    except ZoneInfoNotFoundError, ValueError, OSError:
        return ZoneInfo("UTC")
