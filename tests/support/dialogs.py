"""Helpers that wait for and answer extension dialogs."""

from tests.support.waiting import wait_until


def wait_for_dialog(tab):
    return wait_until(lambda: tab.query_rows("dialog", "state = 'pending'"))[0]


def answer_dialog(tab, **form):
    return tab.panel.post(f"/dialogs/{wait_for_dialog(tab)['id']}/", **form)
