"""The lifecycle of a panel that several tests share."""

from contextlib import closing, contextmanager

from tests.support.panel import Panel


@contextmanager
def run_configured_panel(directory, model):
    """Yield a signed-in panel with the channel `mock` synced. Fail if it logs a traceback."""
    with closing(Panel(directory)) as panel:
        yield panel.start_configured(model)
    assert "Traceback" not in panel.log.read_text()
