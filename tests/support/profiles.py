"""Loads a profile and starts its sessions through the Profiles page."""

import re

from tests.support.runtime import REPOSITORY_ROOT
from tests.support.tab import extract_visible_text

EXAMPLES = REPOSITORY_ROOT / "examples"


def load_profile(panel, directory):
    """Load the profile in `directory`, and return the resulting page's text."""
    return extract_visible_text(
        panel.post("/profiles/+load/", htmx=False, folder=str(directory)).text
    )


def start_profile_session(panel, name, /, **form):
    page = panel.post(f"/profiles/{name}/sessions/", htmx=False, **form)
    match = re.fullmatch(r"/sessions/([\w-]+)/", page.url.path)
    assert match, extract_visible_text(page.text)
    return panel.open_tab(match[1])


def get_workspace(panel, name):
    return panel.data_directory / "projects/profiles" / name
