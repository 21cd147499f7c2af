"""Routes each request to the stand-in for its URL, and records it."""

import json
import threading
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tests.integration.providers.proxy import Request, Response
from tests.integration.providers.script import ErrorReply
from tests.integration.providers.stand_ins.anthropic_messages import (
    AnthropicMessages,
    OpenRouterMessages,
)
from tests.integration.providers.stand_ins.base import RequestRejected
from tests.integration.providers.stand_ins.chat_completions import (
    DeepSeekChat,
    MistralChat,
    OpenRouterChat,
)
from tests.integration.providers.stand_ins.google_generative_ai import GoogleGenerativeAi
from tests.integration.providers.stand_ins.openai_responses import AzureResponses, OpenAiResponses

STAND_INS = {
    "api.anthropic.com/v1/messages": AnthropicMessages,
    "api.openai.com/v1/responses": OpenAiResponses,
    "*.openai.azure.com/openai/v1/responses": AzureResponses,
    "generativelanguage.googleapis.com/v1beta/models/*:streamGenerateContent": GoogleGenerativeAi,
    "openrouter.ai/api/v1/messages": OpenRouterMessages,
    "openrouter.ai/api/v1/chat/completions": OpenRouterChat,
    "api.deepseek.com/chat/completions": DeepSeekChat,
    "api.mistral.ai/v1/chat/completions": MistralChat,
}


@dataclass(frozen=True)
class Exchange:
    request: Request
    status: int
    error_body: dict | None


class Router:
    """Each request that a stand-in accepts consumes one of `steps`."""

    def __init__(self, key, steps):
        self.exchanges = []
        self._key, self._steps = key, iter(steps)
        self._stand_ins = {pattern: create() for pattern, create in STAND_INS.items()}
        self._lock = threading.Lock()

    def respond(self, request):
        with self._lock:
            try:
                response, error_body = self._build_stream(request), None
            except RequestRejected as error:
                error_body = error.body
                chunks = [json.dumps(error_body).encode()]
                response = Response(error.status, "application/json", chunks)
            self.exchanges.append(Exchange(request, response.status, error_body))
            return response

    def _build_stream(self, request):
        stand_in = self._find_stand_in(request)
        stand_in.check_key(request, self._key)
        stand_in.validate_request(request)
        match next(self._steps, None):
            case None:
                raise RequestRejected(400, {"error": {"message": "The script has no more steps."}})
            case ErrorReply(status, body):
                raise RequestRejected(status, body)
            case reply:
                chunks = list(stand_in.stream_reply(request, reply, f"{len(self.exchanges):024}"))
                return Response(200, "text/event-stream", chunks, reply.delivery)

    def _find_stand_in(self, request):
        for pattern, stand_in in self._stand_ins.items():
            if request.method == "POST" and fnmatchcase(request.endpoint, pattern):
                return stand_in
        message = f"No stand-in accepts a key for {request.method} {request.endpoint}."
        raise RequestRejected(401, {"error": {"message": message}})
