"""Use cases that pages, the WebSocket, the API and commands call on behalf of an actor."""
