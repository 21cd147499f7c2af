"""Recovery from the partial writes that a full disk leaves."""

from runtime_manager.broker.scripted_model import Conversation


def test_partial_history_line_from_a_running_worker_loses_no_other_entry(panel, model, project):
    tab = panel.open_session(project).run("before")
    with tab.history.open("ab") as history:
        history.write(b'{"type":"message","id":"torn","mess')
    tab.run("after")
    assert tab.post("close-worker").is_success
    tab.run("resumed")
    conversation = Conversation(model.get_requests("resumed")[0]["messages"])
    assert conversation.prompts == ["before", "after", "resumed"]
