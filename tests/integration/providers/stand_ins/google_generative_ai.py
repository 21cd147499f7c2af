"""The Gemini API's streamGenerateContent, for Gemini 3 models.

Sources: `GenerateContentResponse`, `Part`, `ThinkingConfig` and
`GenerateContentResponseUsageMetadata` in @google/genai. The rejection of a function call without
its thought signature follows the error text that users of Gemini 3 have published.
"""

from tests.integration.providers.stand_ins.base import (
    RequestRejected,
    StandIn,
    compute_signature,
    encode_event,
    split_deltas,
)


def _build_rejection(message):
    error = {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}
    return RequestRejected(400, {"error": error})


class GoogleGenerativeAi(StandIn):
    key_header, key_prefix = "x-goog-api-key", ""

    def build_key_error(self):
        return _build_rejection("API key not valid. Please pass a valid API key.")

    def validate_request(self, request):
        if not request.url.endswith("?alt=sse"):
            raise _build_rejection("This stand-in streams only with alt=sse.")
        thinking = request.body.get("generationConfig", {}).get("thinkingConfig", {})
        if "thinkingLevel" in thinking and "thinkingBudget" in thinking:
            raise _build_rejection("You can only set one of thinking budget and thinking level.")
        for content in request.body["contents"]:
            # Of parallel calls, only the first has a signature.
            for part in [part for part in content["parts"] if "functionCall" in part][:1]:
                if "thoughtSignature" not in part:
                    raise _build_rejection(
                        "Function call is missing a thought_signature in functionCall parts."
                    )
                if part["thoughtSignature"] != compute_signature(part["functionCall"]["name"]):
                    raise _build_rejection("Corrupted thought signature.")

    def stream_reply(self, request, reply, reply_id):
        usage = reply.usage
        model = request.endpoint.rpartition("/")[2].partition(":")[0]

        def encode_chunk(parts, counts=None, **fields):
            candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **fields}
            metadata = {"promptTokenCount": usage.total_input, "totalTokenCount": usage.total_input}
            chunk = {"candidates": [candidate], "usageMetadata": metadata | (counts or {})}
            chunk |= {"modelVersion": model, "responseId": reply_id}
            return encode_event(chunk, newline="\r\n")

        for text in split_deltas(reply.thinking):
            yield encode_chunk([{"text": text, "thought": True}])
        for text in split_deltas(reply.text):
            yield encode_chunk([{"text": text}])
        parts = [
            {"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}}
            for call in reply.calls
        ] or [{"text": ""}]
        signed_text = reply.calls[0].name if reply.calls else reply.text
        parts[0]["thoughtSignature"] = compute_signature(signed_text)
        counts = {
            "cachedContentTokenCount": usage.cache_read,
            "candidatesTokenCount": usage.output - usage.reasoning,
            "thoughtsTokenCount": usage.reasoning,
            "totalTokenCount": usage.total_input + usage.output,
        }
        yield encode_chunk(parts, counts, finishReason="STOP")
