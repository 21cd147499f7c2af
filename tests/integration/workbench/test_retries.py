"""Retries for a provider that is rate limiting or restarting, up to the retry limit."""

import re
import socket
import time
from contextlib import closing

from tests.support.model import Model, build_error_handler, chain_handlers
from tests.support.waiting import wait_until

# Pi alone does not retry an error that mentions billing, as Groq's rate limit does.
RATE_LIMIT_ERROR = {"message": "Rate limit reached. Upgrade at /settings/billing"}


def build_rate_limit_handler(retry_after):
    return build_error_handler(429, RATE_LIMIT_ERROR, {"Retry-After": retry_after})


def test_retry_after_is_honored(panel, model, project):
    tab = panel.open_session(project)
    start_time = time.monotonic()
    tab.send(prompt := model.add_script(chain_handlers(build_rate_limit_handler("4"), "Recovered")))
    wait_until(
        lambda: re.search(r"limiting requests.*Next attempt.*in [0-4] s", str(tab.operations))
    )
    assert "Recovered" in tab.wait_until_idle().text
    assert time.monotonic() - start_time >= 4
    first_request, second_request = model.get_requests(prompt)
    assert first_request == second_request
    assert "limiting requests" not in tab.text


def test_stop_cancels_the_retry_delay(panel, model, project):
    tab = panel.open_session(project)
    tab.send(prompt := model.add_script(build_rate_limit_handler("100")))
    tab.wait_for_text("Next attempt in")
    tab.post("stop")
    assert (
        "Stopped 127.0.0.1 is limiting requests (429)"
        in tab.wait_until_idle(timeout_seconds=50).text
    )
    assert len(model.get_requests(prompt)) == 1
    assert "Done." in tab.run(model.add_script()).text


def test_delay_above_the_retry_limit_fails_immediately(panel, model, project):
    handler = build_error_handler(429, {"message": "Slow down"}, {"Retry-After": "3600"})
    tab = panel.open_session(project).run(prompt := model.add_script(handler))
    assert (tab.status, len(model.get_requests(prompt))) == ("failed", 1)
    assert tab.text.count("It said: Slow down It asks to retry in 3,600 s.") == 1


def test_retry_limit_applies_to_the_total_delay_of_a_request(start_panel, model, project):
    tab = start_panel(provider_retry_seconds=2).open_session(project)
    tab.run(prompt := model.add_script(build_rate_limit_handler("0")))
    assert (tab.status, len(model.get_requests(prompt))) == ("failed", 3)


def test_retries_continue_beyond_pis_default_during_a_provider_restart(panel, project):
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        port = reserved_socket.getsockname()[1]
        panel.add_channel(f"http://127.0.0.1:{port}/v1", "restarting")
        tab = panel.open_session(project, model="restarting/alpha")
        tab.send("Hello")
        wait_until(
            lambda: re.search("Attempt 4 failed.*refused the connection", str(tab.operations))
        )
    with closing(Model(port=port)):
        assert "Done." in tab.wait_until_idle().text
    assert "failed" not in tab.text
