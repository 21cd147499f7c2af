"""Requests whose client disconnects before the response."""

import socket
import time


def test_abandoned_requests_log_no_error(isolated_panel):
    cookie = "; ".join(f"{name}={value}" for name, value in isolated_panel.http.cookies.items())
    request = f"GET /audit/ HTTP/1.1\r\nHost: 127.0.0.1\r\nCookie: {cookie}\r\n\r\n"
    for delay_ms in range(0, 40, 2):
        with socket.create_connection(("127.0.0.1", isolated_panel.port)) as connection:
            connection.sendall(request.encode())
            time.sleep(delay_ms / 1000)
    assert isolated_panel.get("/audit/").is_success
    assert '"level": "error"' not in isolated_panel.log.read_text()
