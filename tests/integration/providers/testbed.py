"""One panel and one proxy, against which jobs run in Pilothouse and then in bare Pi."""

import json
import re
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tests.integration.providers.bare_pi import BarePi
from tests.integration.providers.jobs import AZURE_BASE_URL, FILE_NAME, KEY, ORIGINAL_BYTES
from tests.integration.providers.namespace import assert_only_loopback
from tests.integration.providers.proxy import TlsProxy
from tests.integration.providers.stand_ins.router import Exchange, Router
from tests.support.panel import Panel
from tests.support.tab import extract_visible_text

# For the placeholders in the presets' addresses. Bare Pi reads them from its environment.
ACCOUNT_VARIABLES = {"CLOUDFLARE_ACCOUNT_ID": "account1", "CLOUDFLARE_GATEWAY_ID": "gateway1"}
PLACEHOLDER_VALUES = ACCOUNT_VARIABLES | {"RESOURCE": "example-resource"}


@dataclass(frozen=True)
class Outcome:
    exchanges: list[Exchange]
    file_bytes: bytes
    cost: float
    errors: list[str]
    """For each prompt, the error that its run ended with, or an empty string."""


@dataclass(frozen=True)
class PanelOutcome(Outcome):
    approval_count: int
    """Counts only the approvals that the user decided."""
    page_text: str
    meter_text: str


class Testbed:
    def __init__(self, directory):
        assert_only_loopback()
        self._directory = directory
        self._providers = set()
        self._proxy = TlsProxy(directory)
        self._panel = Panel(
            directory / "panel", proxy=self._proxy.url, extra_ca=self._proxy.ca_file, max_workers=1
        )
        try:
            self._panel.start().sign_in()
        except BaseException:
            self._panel.close()
            raise

    def close(self):
        self._panel.close()
        self._proxy.close()
        assert "Traceback" not in (log := self._panel.log.read_text()), log

    def run_job(self, job):
        """Return the outcomes in bare Pi and in Pilothouse. Both use the same project path."""
        project = self._create_directory("project")
        panel_outcome = self._run_in_panel(job, project)
        return self._run_in_bare_pi(job, project), panel_outcome

    def _run_in_panel(self, job, project):
        target = job.target
        self._add_channel(target)
        (project / FILE_NAME).write_bytes(ORIGINAL_BYTES)
        router = self._install_router(job.steps)
        model = f"{target.provider}-channel/{target.model}"
        with closing(self._panel.open_session(project, "ask", model)) as tab:
            assert tab.post("change", thinking=target.thinking_level).is_success
            for prompt in job.prompts:
                tab.run(prompt, decision="allow")
            assert self._panel.find_descendants("bwrap"), "The worker runs without its sandbox."
            runs = tab.query_rows("run")
            meter = re.search(r'<p id="meter".*?</p>', self._panel.get(tab.path).text, re.DOTALL)
            return PanelOutcome(
                router.exchanges,
                (project / FILE_NAME).read_bytes(),
                sum(run["cost"] for run in runs),
                [run["error"] for run in runs],
                len(tab.query_rows("approval", "decided_by = 'owner'")),
                tab.text,
                extract_visible_text(meter[0]),
            )

    def _run_in_bare_pi(self, job, project):
        target, errors = job.target, []
        (project / FILE_NAME).write_bytes(ORIGINAL_BYTES)
        router = self._install_router(job.steps)
        agent_files = {"settings.json": self._read_worker_settings()}
        variables = {target.key_variable: KEY, **target.variables}
        with self._start_bare_pi(project, agent_files, variables) as pi:
            pi.select_model(target.provider, target.model, target.thinking_level)
            for prompt in job.prompts:
                pi.run_prompt(prompt)
                last_message = pi.send_command("get_messages")["messages"][-1]
                errors.append(last_message.get("errorMessage", ""))
            cost = pi.send_command("get_session_stats")["cost"]
        return Outcome(router.exchanges, (project / FILE_NAME).read_bytes(), cost, errors)

    def _add_channel(self, target):
        if target.provider not in self._providers:
            options = ["--provider", target.provider]
            options += ["--base-url", target.base_url] if target.base_url else []
            self._panel.run_cli("channel", "add", f"{target.provider}-channel", *options, input=KEY)
            self._panel.run_cli("channel", "sync")
            self._providers.add(target.provider)

    def list_presets(self):
        return json.loads(self._panel.run_cli("channel", "providers", "--json").stdout)

    def probe_presets(self, presets):
        """Send one prompt for each protocol of each preset, with no reply scripted.

        Return the exchanges of bare Pi and of Pilothouse, by provider id and model id.
        """
        project = self._create_directory("project")
        for preset in presets:  # The form saves a channel much faster than a new CLI process.
            base_url = preset["base_url"].format_map(PLACEHOLDER_VALUES)
            fields = {"provider": preset["id"], "api": "", "model_ids": "", "action": "save"}
            custom_url = "" if base_url == preset["base_url"] else base_url
            self._panel.add_channel(custom_url, preset["id"], key=KEY, **fields)
        self._panel.run_cli("channel", "sync")
        keys = {preset["id"]: {"type": "api_key", "key": KEY} for preset in presets}
        variables = ACCOUNT_VARIABLES | {"AZURE_OPENAI_BASE_URL": AZURE_BASE_URL}
        with self._start_bare_pi(project, {"auth.json": keys}, variables) as pi:
            models = pi.send_command("get_available_models")["models"]
        selected = {(model["provider"], model["api"]): model["id"] for model in models}
        pairs = [(provider, model) for (provider, _), model in selected.items() if provider in keys]

        panel_exchanges, bare_exchanges = {}, {}
        with closing(self._panel.open_session(project, "ask")) as tab:
            for provider, model in pairs:
                router = self._install_router(())
                assert tab.post("change", model=f"{provider}/{model}").is_success
                tab.run("Hello.")
                panel_exchanges[provider, model] = router.exchanges
        agent_files = {"auth.json": keys, "settings.json": self._read_worker_settings()}
        with self._start_bare_pi(project, agent_files, variables) as pi:
            for provider, model in pairs:
                router = self._install_router(())
                pi.select_model(provider, model, "medium")
                pi.run_prompt("Hello.")
                bare_exchanges[provider, model] = router.exchanges
        return bare_exchanges, panel_exchanges

    def _create_directory(self, prefix):
        return Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=self._directory))

    def _install_router(self, steps):
        router = Router(KEY, steps)
        self._proxy.respond = router.respond
        return router

    def _read_worker_settings(self):
        (path,) = self._panel.data_directory.glob("workers/*/pi/agent/settings.json")
        return json.loads(path.read_text())

    def _start_bare_pi(self, project, agent_files, variables):
        home = self._create_directory("home")
        return closing(BarePi(home, project, self._proxy, agent_files, variables))
