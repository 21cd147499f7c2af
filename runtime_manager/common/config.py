"""The operator's settings, from `PILOTHOUSE_*` environment variables."""

from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import Field, FilePath, PositiveFloat, PositiveInt, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from runtime_manager.common.exceptions import InvalidInputError
from runtime_manager.common.system_memory import get_memory_capacity_mb
from runtime_manager.common.validation_errors import build_reason


class Config(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PILOTHOUSE_", env_ignore_empty=True)

    data_dir: Path = Field(default_factory=lambda: user_data_path("pilothouse"))
    runtime_dir: Path = Field(default_factory=lambda values: values["data_dir"] / "runtime")
    public_url: str = ""
    debug: bool = False
    log_runs: bool = True

    sandbox: bool = True
    max_workers: PositiveInt = 3
    max_idle_sandboxes: PositiveInt = 8
    idle_minutes: PositiveFloat = 30
    # A reasoning model can take minutes to send its first byte.
    provider_timeout_seconds: PositiveFloat = 300
    provider_retry_seconds: float = Field(120, ge=0, le=86_400)

    command_timeout_seconds: PositiveFloat = 1800
    command_output_mb: PositiveFloat = 256
    command_processes: PositiveInt = 512
    # A tmpfs is in memory too. These three defaults total 13/16 of the capacity.
    command_memory_mb: PositiveInt = Field(default_factory=lambda: get_memory_capacity_mb() // 2)
    sandbox_tmp_mb: PositiveInt = Field(default_factory=lambda: get_memory_capacity_mb() // 4)
    sandbox_shm_mb: PositiveInt = Field(default_factory=lambda: get_memory_capacity_mb() // 16)

    checkpoint_mb: PositiveFloat = 2048
    checkpoint_file_mb: PositiveFloat = 20
    checkpoint_days: PositiveFloat = 30

    npm_registry: str = ""
    conda_mirror: str = ""
    proxy: str = ""
    extra_ca: FilePath | None = None
    node: Path | None = None

    @property
    def panel_lock_path(self) -> Path:
        """The lock file that a panel holds while it serves `data_dir`."""
        return self.data_dir / "panel.lock"

    @field_validator("data_dir", "runtime_dir", "extra_ca", "node", mode="before")
    @classmethod
    def _resolve_path(cls, value: str | Path | None) -> Path | None:
        return None if value is None else Path(value).expanduser().resolve()

    @field_validator("public_url", "npm_registry", "conda_mirror", "proxy")
    @classmethod
    def _validate_http_url(cls, value: str) -> str:
        url = value.strip().rstrip("/")
        parts = urlsplit(url)
        if url and not (parts.scheme in ("http", "https") and parts.hostname):
            raise ValueError("write an address that starts with http:// or https://")
        return url


@cache
def get_config() -> Config:
    try:
        return Config()
    except ValidationError as error:
        first_error = error.errors()[0]
        name = f"PILOTHOUSE_{first_error['loc'][0]}".upper()
        raise InvalidInputError(
            "invalid_setting",
            "{name} is not valid ({reason}). Correct it or unset it.",
            name=name,
            reason=build_reason(first_error),
        ) from None
