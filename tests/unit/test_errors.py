"""A typed error is formatted only when it is shown, so its template is checked here."""

import ast
import re
import string

import pytest

from runtime_manager.common import exceptions
from runtime_manager.common.exceptions import InvalidInputError, ToolDeniedError
from tests.support.runtime import REPOSITORY_ROOT

ERROR_CLASSES = {name for name in vars(exceptions) if name.endswith("Error")} - {"RunAbortedError"}


def find_error_calls(package):
    for path in (REPOSITORY_ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ERROR_CLASSES:
                yield f"{path.relative_to(REPOSITORY_ROOT)}:{node.lineno}", node


def is_well_formed(call):
    if [type(argument) for argument in call.args] != [ast.Constant] * 2:
        return False
    code, template = (argument.value for argument in call.args)
    fields = {
        re.match(r"\w*", f)[0] for _, f, _, _ in string.Formatter().parse(template) if f is not None
    }
    names = {keyword.arg for keyword in call.keywords}
    has_parameters = names - {None} <= fields if None in names else names == fields  # None is **.
    return has_parameters and bool(re.fullmatch("[a-z0-9_]+", code))


@pytest.mark.parametrize("package", ["panel", "workbench", "runtime_manager"])
def test_every_error_has_a_code_and_a_literal_template_that_fits_its_parameters(package):
    calls = dict(find_error_calls(package))
    assert calls
    assert [location for location, call in calls.items() if not is_well_formed(call)] == []


def test_only_the_message_for_a_person_is_translated(monkeypatch):
    monkeypatch.setattr(exceptions, "_translate", {"No {name}.": "Kein {name}."}.__getitem__)
    error = InvalidInputError("missing", "No {name}.", name="{x}")
    assert (str(error), error.model_message) == ("Kein {x}.", "No {x}.")
    assert str(ToolDeniedError("denied", "Denied: {cause}", cause=error)) == "Denied: No {x}."
