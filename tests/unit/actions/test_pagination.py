"""The three kinds of cursor."""

import re

import pytest
from django.utils import timezone

from workbench.models import Project, Session
from workbench.pagination import Page, paginate_by_creation_time, paginate_by_id, paginate_by_offset


def list_pages(paginate, rows, **options):
    pages = [paginate(rows, "", 2, **options)]
    while cursor := pages[-1].next_cursor:
        pages.append(paginate(rows, cursor, 2, **options))
    return [page.items for page in pages]


@pytest.mark.parametrize(
    ("row_count", "expected_pages"),
    [(0, [[]]), (2, [[0, 1]]), (3, [[0, 1], [2]]), (4, [[0, 1], [2, 3]])],
)
def test_offset_pages_cover_every_row(row_count, expected_pages):
    assert list_pages(paginate_by_offset, range(row_count)) == expected_pages


def test_offset_past_the_end_gives_an_empty_last_page():
    assert paginate_by_offset([1, 2], "9") == Page([], None)


@pytest.mark.parametrize("newest_first", [False, True])
def test_id_cursor_is_unaffected_by_a_deletion(db, newest_first):
    projects = [Project.objects.create(path=f"/{index}") for index in range(5)]
    expected = projects[::-1] if newest_first else projects
    first_page = paginate_by_id(Project.objects.all(), "", 2, newest_first)
    assert first_page == Page(expected[:2], str(expected[1].pk))
    expected[0].delete()
    second_page = paginate_by_id(Project.objects.all(), first_page.next_cursor, 3, newest_first)
    assert second_page == Page(expected[2:], None)


def test_creation_time_cursor_breaks_ties_by_id(stored_project):
    now = timezone.now()
    sessions = [stored_project.sessions.create(created_at=now) for _ in range(5)]
    expected = sorted(sessions, key=lambda session: session.pk, reverse=True)
    pages = list_pages(paginate_by_creation_time, Session.objects.all())
    assert pages == [expected[:2], expected[2:4], expected[4:]]
    cursor = paginate_by_creation_time(Session.objects.all(), "", 2).next_cursor
    assert re.fullmatch(rf"\d{{16}}\.{expected[1].pk.hex}", cursor)
