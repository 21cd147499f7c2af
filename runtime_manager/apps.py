"""The Django app configuration, which installs the translator of error messages."""

from django.apps import AppConfig
from django.utils.translation import gettext

from runtime_manager.common.exceptions import set_translator


class RuntimeManagerConfig(AppConfig):
    name = "runtime_manager"

    def ready(self) -> None:
        set_translator(gettext)
