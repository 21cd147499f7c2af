"""The page of the resources for all projects."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.translation import gettext
from django.views.decorators.http import require_POST

from runtime_manager.permissions import get_request_actor
from runtime_manager.secrets.store import list_secret_names
from runtime_manager.views.responses import build_success_response
from workbench.actions import global_resources, resources
from workbench.lookups import list_projects
from workbench.projects.global_resources import list_skill_files, read_instructions
from workbench.projects.mcp_secrets import SECRET_PREFIX
from workbench.projects.packages import list_packages
from workbench.projects.pi_import import get_pi_directory
from workbench.web.forms import GlobalResourceForm, McpSecretForm
from workbench.web.views.resources import build_change_response, is_code_unconfined


def show_resources(request: HttpRequest) -> HttpResponse:
    projects = list_projects(get_request_actor(request))
    context = {
        "instructions": read_instructions(),
        "skills": [file.parent.name for file in list_skill_files()],
        "pi_directory": get_pi_directory(),
        "packages": list_packages(),
        "is_unconfined": is_code_unconfined(),
        "secrets": [
            (name, projects.filter(secret_grants__name=name).distinct())
            for name in list_secret_names(SECRET_PREFIX)
        ],
    }
    return render(request, "resources/global.html", context)


@require_POST
def set_instructions(request: HttpRequest) -> HttpResponse:
    text = GlobalResourceForm.parse(request.POST)["value"]
    global_resources.set_global_instructions(get_request_actor(request), text)
    return build_change_response(request)


@require_POST
def change_skills(request: HttpRequest) -> HttpResponse:
    actor, values = get_request_actor(request), GlobalResourceForm.parse(request.POST)
    if values["action"] == "remove":
        global_resources.remove_global_skill(actor, values["value"])
        return build_change_response(request)
    names = global_resources.add_global_skills(actor, values["value"])
    message = gettext("Copied {names}.").format(names=", ".join(names))
    return build_success_response(request, message)


@require_POST
def import_pi_setup(request: HttpRequest) -> HttpResponse:
    result = global_resources.import_pi_setup(get_request_actor(request))
    names = ", ".join([*result.instruction_files, *result.skills])
    return build_success_response(request, gettext("Copied {names}.").format(names=names))


@require_POST
def change_packages(request: HttpRequest) -> HttpResponse:
    actor, values = get_request_actor(request), GlobalResourceForm.parse(request.POST)
    match values["action"]:
        case "install":
            package = global_resources.install_package(actor, values["value"])
            template = (
                gettext("{name} is installed already, with the same content.")
                if package.is_trusted
                else gettext("{name} was installed. It is off until you trust it.")
            )
            return build_success_response(request, template.format(name=package.name))
        case "remove":
            global_resources.remove_package(actor, values["value"])
        case _:
            global_resources.set_package_trust(actor, values["value"], values["digest"])
    return build_change_response(request)


@require_POST
def change_secret(request: HttpRequest) -> HttpResponse:
    actor, values = get_request_actor(request), McpSecretForm.parse(request.POST)
    if values["action"] == "remove":
        resources.remove_mcp_secret(actor, values["name"])
    else:
        resources.set_mcp_secret(actor, values["name"], values["value"])
    return build_change_response(request)
