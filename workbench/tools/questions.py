"""The model's question to the user. It has no effect, so it is a dialog and not an approval."""

from runtime_manager.common.exceptions import ToolDeniedError
from runtime_manager.common.records import Json
from runtime_manager.pi.requests import QuestionRequest
from workbench.models import Dialog, Prompt
from workbench.models.profile_spec import QUESTION_TOOL_NAME
from workbench.tools.context import RunContext
from workbench.workers.model_environment import can_ask_questions


async def ask_question(request: QuestionRequest, prompt: Prompt, context: RunContext) -> Json:
    """The response's `answer` is None if the user cancelled the dialog."""
    has_tool = QUESTION_TOOL_NAME in context.worker.config.profile.spec.tools
    if not (has_tool and can_ask_questions(prompt)):
        raise ToolDeniedError(
            "question_unavailable",
            "No user can answer a question during this run. Ask it in your reply instead.",
        )
    dialog = Dialog(
        session_id=prompt.session_id,
        method=Dialog.Method.QUESTION,
        title=request.question,
        options=list(dict.fromkeys(request.options)),
    )
    return {"answer": await context.user_input.ask_dialog(dialog)}
