"""Extracts the templates of typed errors along with the other translatable text."""

from django.core.management.commands import makemessages

# The template is the second argument. ToolDeniedError is absent, because the model reads it.
TEMPLATE_CALLS = (
    *("ApplicationError", "InvalidInputError", "NotFoundError", "ConflictError"),
    *("PermissionDeniedError", "UnavailableError", "PiExitedError", "__init__"),
)


class Command(makemessages.Command):
    xgettext_options = [
        *makemessages.Command.xgettext_options,
        *(f"--keyword={name}:2" for name in TEMPLATE_CALLS),
    ]
