"""A client for the Pilothouse API."""

from pilothouse_client.connection import Connection, PilothouseError
from pilothouse_client.runs import Approval, Run
from pilothouse_client.sessions import Pilothouse, Session

__all__ = ["Approval", "Connection", "Pilothouse", "PilothouseError", "Run", "Session"]
