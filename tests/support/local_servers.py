"""Stand-ins for Ollama, LM Studio, llama.cpp and vLLM, with each server's documented replies."""

from aiohttp import web

from runtime_manager.broker.scripted_model import Reply, stream_scripted_reply
from tests.support.model import Server

TRAINED_CONTEXT = 262_144
CREATED_TIMESTAMP = 1_767_225_600


def build_error(status, message):
    return web.json_response({"error": {"code": status, "message": message}}, status=status)


class LocalStandIn(Server):
    """Serves one model. `server_id` is "ollama", "lm-studio", "llama-cpp" or "vllm".

    context: the server's per-request context setting. A change takes effect immediately.
    loaded: whether the model is in memory.
    autoload: whether a request may load the model (LM Studio and llama.cpp's router).
    router: run llama.cpp in router mode.
    legacy: run LM Studio 0.3, which has no /api/v1.
    prefix: the path prefix of a reverse proxy.

    `chat_requests` has the bodies posted to /v1/chat/completions, and `requests` has the method
    and path of every request.
    """

    def __init__(
        self,
        server_id,
        model_id,
        context,
        *,
        loaded=True,
        autoload=True,
        images=False,
        router=False,
        legacy=False,
        prefix="",
        port=0,
    ):
        self.server_id = str(server_id)
        self.model_id = model_id
        self.context = context
        self.loaded = loaded
        self.autoload = autoload
        self.images = images
        self.router = router
        self.prefix = prefix
        self.chat_requests = []
        self.requests = []
        self._client_num_ctx = None
        self._routes = {
            "ollama": {
                "GET /v1/models": self._list_ollama_models,
                "GET /api/ps": self._list_ollama_runners,
                "POST /api/show": self._show_ollama_model,
                "POST /api/chat": self._load_ollama_model,
            },
            "lm-studio": {
                "GET /v1/models": self._list_lm_studio_models,
                "GET /api/v0/models": self._list_lm_studio_v0_models,
                **({} if legacy else {"GET /api/v1/models": self._list_lm_studio_v1_models}),
            },
            "llama-cpp": {
                "GET /v1/models": self._list_llama_cpp_models,
                "GET /props": self._get_llama_cpp_properties,
            },
            "vllm": {"GET /v1/models": self._list_vllm_models},
        }[self.server_id] | {"POST /v1/chat/completions": self._complete_chat}
        super().__init__(self._handle_request, port=port)
        self.url = f"{self.origin}{prefix}/v1"

    async def _handle_request(self, request):
        if not request.path.startswith(f"{self.prefix}/"):
            return web.Response(status=404, text="No proxy route")
        route = f"{request.method} {request.path.removeprefix(self.prefix)}"
        self.requests.append(route)
        if route in self._routes:
            reply = await self._routes[route](request)
            return web.json_response(reply) if isinstance(reply, dict) else reply
        if self.server_id == "lm-studio":  # Its status for an unknown route is 200.
            return web.json_response({"error": f"Unexpected endpoint or method. ({route})"})
        return build_error(404, "Not Found")

    def _serves_model(self, name):
        if self.server_id == "ollama":
            return self._ollama_name.lower() in (name.lower(), f"{name.lower()}:latest")
        return name == self.model_id or (self.server_id == "llama-cpp" and not self.router)

    async def _complete_chat(self, request):
        body = await request.json()
        self.chat_requests.append(body)
        if not self._serves_model(body["model"]):
            return build_error(404, f"model '{body['model']}' not found")
        if not (self.loaded or self.autoload):
            return build_error(400, "model is not loaded")
        self.loaded, self._client_num_ctx = True, None
        if body.get("stream"):
            return await stream_scripted_reply(lambda _: Reply("Done."), request)
        message = {"role": "assistant", "content": "Done."}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return {"object": "chat.completion", "model": self.model_id, "choices": [choice]}

    def _build_model_list(self, **fields):
        return {"object": "list", "data": [{"id": self.model_id, "object": "model", **fields}]}

    @property
    def _ollama_name(self):
        return self.model_id if ":" in self.model_id else f"{self.model_id}:latest"

    async def _list_ollama_models(self, request):
        namespace = ["library", *self.model_id.split("/")][-2]
        return self._build_model_list(
            id=self._ollama_name, created=CREATED_TIMESTAMP, owned_by=namespace
        )

    async def _list_ollama_runners(self, request):
        runner = {
            "name": self._ollama_name,
            "model": self._ollama_name,
            "size_vram": 0,
            "context_length": self._client_num_ctx or self.context,
        }
        return {"models": [runner] if self.loaded else []}

    async def _show_ollama_model(self, request):
        if not self._serves_model(name := (await request.json())["model"]):
            return web.json_response({"error": f"model '{name}' not found"}, status=404)
        capabilities = ["completion", "tools"]
        capabilities += ["vision"] * self.images
        return {
            "modelfile": f"# FROM {self._ollama_name}\n\nFROM /models/blobs/sha256-0123\n",
            "details": {"format": "gguf", "family": "qwen3"},
            "model_info": {
                "general.architecture": "qwen3",
                "qwen3.context_length": TRAINED_CONTEXT,
            },
            "capabilities": capabilities,
        }

    async def _load_ollama_model(self, request):
        body = await request.json()
        if not self._serves_model(body["model"]):
            return web.json_response({"error": f"model '{body['model']}' not found"}, status=404)
        if body.get("messages"):
            return build_error(501, "The stand-in supports /api/chat only without messages.")
        self.loaded, self._client_num_ctx = True, body.get("options", {}).get("num_ctx")
        message = {"role": "assistant", "content": ""}
        return {"model": body["model"], "message": message, "done": True, "done_reason": "load"}

    async def _list_lm_studio_models(self, request):
        return self._build_model_list(owned_by="organization_owner")

    async def _list_lm_studio_v0_models(self, request):
        return self._build_model_list(
            type="vlm" if self.images else "llm",
            state="loaded" if self.loaded else "not-loaded",
            max_context_length=TRAINED_CONTEXT,
            **({"loaded_context_length": self.context} if self.loaded else {}),
        )

    async def _list_lm_studio_v1_models(self, request):
        capabilities = {"vision": self.images, "trained_for_tool_use": True}
        instance = {"id": self.model_id, "config": {"context_length": self.context, "parallel": 4}}
        model = {
            "type": "llm",
            "key": self.model_id,
            "loaded_instances": [instance] if self.loaded else [],
            "max_context_length": TRAINED_CONTEXT,
            "format": "gguf",
            "capabilities": capabilities,
        }
        return {"models": [model]}

    async def _list_llama_cpp_models(self, request):
        fields = {"created": CREATED_TIMESTAMP, "owned_by": "llamacpp"}
        if self.loaded:
            fields["meta"] = {"n_ctx": self.context, "n_ctx_train": TRAINED_CONTEXT}
        if self.router:
            fields["status"] = {"value": "loaded" if self.loaded else "unloaded"}
        return self._build_model_list(**fields)

    async def _get_llama_cpp_properties(self, request):
        if self.router:
            if "model" not in request.query:
                return {"role": "router", "default_generation_settings": {"n_ctx": 0}}
            if not self._serves_model(request.query["model"]):
                return build_error(400, "model not found")
            autoload = request.query.get("autoload", str(self.autoload).lower()) == "true"
            if not (self.loaded or autoload):
                return build_error(400, "model is not loaded")
            self.loaded = True
        return {
            "default_generation_settings": {"params": {}, "n_ctx": self.context},
            "total_slots": 4,
            "modalities": {"vision": self.images, "audio": False},
            "chat_template": "{{ messages }}",
            "chat_template_caps": {"supports_tools": True},
        }

    async def _list_vllm_models(self, request):
        return self._build_model_list(
            created=CREATED_TIMESTAMP,
            owned_by="vllm",
            root=self.model_id,
            parent=None,
            max_model_len=self.context,
        )
