"""Errors that a user, a program or the model can act on."""

from collections.abc import Callable

# Replaced by Django's gettext at start-up. Some importers of this module must not import Django.
_translate: Callable[[str], str] = str


def set_translator(translate: Callable[[str], str]) -> None:
    global _translate
    _translate = translate


class ApplicationError(Exception):
    """An operation cannot be done. Its message names the cause and the next step, and no secret.

    `code` identifies the error, for code that must tell errors apart. `template` is a literal in
    `str.format` syntax, which `manage.py makemessages` extracts. `str(error)` is the translated
    message for a person.
    """

    def __init__(self, code: str, template: str, /, **parameters: object) -> None:
        super().__init__(code)
        self.code, self.template, self.parameters = code, template, parameters

    def __str__(self) -> str:
        return _translate(self.template).format_map(self.parameters)

    @property
    def model_message(self) -> str:
        """The message for the model, which does not depend on the user's language."""
        parameters = {
            name: value.model_message if isinstance(value, ApplicationError) else value
            for name, value in self.parameters.items()
        }
        return self.template.format_map(parameters)


class InvalidInputError(ApplicationError):
    """A value is malformed or exceeds a limit."""


class NotFoundError(ApplicationError):
    """The named object does not exist."""


class ConflictError(ApplicationError):
    """The request is valid, but not in the current state."""


class PermissionDeniedError(ApplicationError):
    """The actor lacks a permission."""


class UnavailableError(ApplicationError):
    """A file, program or server that the operation depends on has failed."""


class ToolDeniedError(ApplicationError):
    """A tool call is not executed. The message is written for the model, and is not translated."""

    def __str__(self) -> str:
        return self.model_message


class RunAbortedError(ToolDeniedError):
    """The run has been stopped. Pi recognizes the exact text "aborted"."""

    def __init__(self) -> None:
        super().__init__("run_aborted", "aborted")
