"""Full-text search across sessions, and links to matches."""

import html
import re

import pytest

from runtime_manager.broker.scripted_model import Reply
from tests.support.histories import (
    build_conversation,
    build_history,
    build_message_entry,
    import_history,
    upload_histories,
)
from tests.support.model import build_call

TEXTS = ["请修复数据库连接池", "東京タワーのｻｰﾊﾞｰを再起動", "Un café à Łódź", "NOT a:b (c* <img>"]
TEXTS.append("\x1b[31mfailure\x1b[0m in colour")


@pytest.fixture(scope="module")
def indexed_tab(panel):
    return import_history(panel, build_history(build_conversation("opening", *TEXTS)))[0]


def search_history(panel, query):
    page = panel.get("/history/", q=query).raise_for_status().text
    return re.findall(r'class="hit" href="([^"]+)">(.*?)</a>', page)


def get_marked_item(panel, url):
    page = panel.get(url).text
    key = re.search(r'data-marked="([^"]+)"', page)[1]
    return page.partition(f'id="{key}"')[2].partition(' id="')[0]


@pytest.mark.parametrize(
    ("query", "expected_term"),
    [
        ("数据库", "数据库"),
        ("池", "池"),
        ("修复 连接", "连接"),
        ("タワー", "タワー"),
        ("サーバー", "サーバー"),
        ("CAFE", "café"),
        ("caf", "caf"),
        ("NOT", "NOT"),
        ("failure", "failure"),
        ('"a:b (c*', "b"),
        ("<img>", "img"),
    ],
)
def test_matching_terms_are_highlighted(panel, indexed_tab, query, expected_term):
    [(url, snippet)] = search_history(panel, query)
    assert url.startswith(indexed_tab.path)
    assert f"<mark>{expected_term}</mark>" in snippet
    assert "<img" not in snippet


@pytest.mark.parametrize(
    "query", ["库数", '"', "*", "opening OR café", "NEAR(x y)", "text:opening", "^-", "%", "\0"]
)
def test_query_syntax_is_treated_as_literal_text(panel, indexed_tab, query):
    assert search_history(panel, query) == []


def test_run_output_is_indexed_and_links_to_its_item(panel, model, project):
    tab = panel.open_session(project)
    (project / "a.txt").write_text("one")
    (project / "b.txt").write_text("a quokka")
    calls = build_call("read", path="a.txt").calls + build_call("read", path="b.txt").calls

    tab.run(model.add_script(Reply("Looking.", calls), Reply("A wombat.", thinking="Hmm.")))
    assert "b.txt" in get_marked_item(panel, search_history(panel, "quokka")[0][0])
    assert "A wombat." in get_marked_item(panel, search_history(panel, "wombat")[0][0])
    tab.post("change", title="Marsupials", archived="yes")
    assert tab.path in panel.get("/history/", q="marsup").text.partition('id="results"')[2]
    tab.post("delete")
    assert search_history(panel, "wombat") == []


def test_match_on_another_branch_can_be_opened(panel):
    entries = [
        *build_conversation("root", "fine", "left", "a numbat"),
        build_message_entry("user", "right") | {"parentId": "e2"},
    ]
    tab, _ = import_history(panel, build_history(entries))
    assert "numbat" not in tab.text
    [(url, _)] = search_history(panel, "numbat")
    assert "a numbat" in get_marked_item(panel, url)
    switch_url = re.search(r'formaction="([^"]+)">Switch to it', panel.get(url).text)[1]
    assert "a numbat" in panel.post(switch_url, htmx=False).text


def test_pagination_returns_every_match(panel):
    upload_histories(
        panel, *(build_history(build_conversation(*["bilby"] * 12)) for _ in range(23))
    )
    first_page = panel.get("/history/", q="bilby").text
    next_page_url = html.unescape(re.search(r'href="([^"]+)">Older sessions', first_page)[1])
    session_paths = re.findall(
        r'class="hit" href="([^"?]+)', first_page + panel.get(next_page_url).text
    )
    assert (len(session_paths), len(set(session_paths))) == (23 * 3, 23)
