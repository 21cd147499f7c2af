"""Routes for profiles."""

from typing import Any

from django.http import HttpRequest
from ninja import Query, Router, Schema, Status
from pydantic import Field

from panel.api.authentication import (
    ADMIN,
    READ,
    get_token_actor,
)
from panel.api.schemas import (
    Listing,
    Paging,
    RequestBody,
    build_responses,
    serialize_page,
)
from runtime_manager.common.exceptions import InvalidInputError
from workbench import lookups
from workbench.actions import profiles
from workbench.lookups import list_visible
from workbench.models import Profile
from workbench.models.profile_spec import ProfileSpec, VariableName
from workbench.pagination import paginate_by_id

router = Router(tags=["profiles"])


class ProfileSummary(Schema):
    name: str
    description: str = Field(validation_alias="spec.description")
    values: list[str] = Field(validation_alias="spec.values", description="What a session needs.")
    missing_secrets: list[str] = Field(description="Secrets that its tools need, and are not set.")

    @staticmethod
    def resolve_missing_secrets(profile: Profile, context: dict[str, Any]) -> list[str]:
        return profiles.list_missing_secrets(get_token_actor(context["request"]), profile)


class Folder(RequestBody):
    folder: str = Field(description="A folder with a profile.toml, on the panel's machine.")


class Secrets(RequestBody):
    secrets: dict[VariableName, str] = Field(description="A blank value removes one.")


@router.get("/profiles", response=build_responses(Listing[ProfileSummary]), **READ)
def list_profiles(request: HttpRequest, paging: Query[Paging]) -> dict[str, Any]:
    rows = list_visible(get_token_actor(request), Profile)
    return serialize_page(paginate_by_id(rows, paging.cursor, paging.limit))


@router.post("/profiles", response=build_responses(ProfileSpec), **ADMIN)
def load_profile(request: HttpRequest, body: Folder) -> ProfileSpec:
    """Copy a folder, and trust its code."""
    return profiles.load_profile(get_token_actor(request), body.folder).spec


@router.get("/profiles/{name}", response=build_responses(ProfileSpec), **READ)
def get_profile(request: HttpRequest, name: str) -> ProfileSpec:
    return lookups.get_profile(get_token_actor(request), name).spec


@router.put("/profiles/{name}", response=build_responses(ProfileSpec), **ADMIN)
def save_profile(request: HttpRequest, name: str, body: ProfileSpec) -> ProfileSpec:
    if name != body.name:
        raise InvalidInputError(
            "profile_name_mismatch",
            "The address and the body name different profiles. Use one name.",
        )
    return profiles.save_profile(get_token_actor(request), body).spec


@router.patch("/profiles/{name}/secrets", response=build_responses(None, 204), **ADMIN)
def set_secrets(request: HttpRequest, name: str, body: Secrets) -> Status[None]:
    actor = get_token_actor(request)
    profiles.set_secrets(actor, lookups.get_profile(actor, name), body.secrets)
    return Status(204, None)


@router.delete("/profiles/{name}", response=build_responses(None, 204), **ADMIN)
def remove_profile(request: HttpRequest, name: str) -> Status[None]:
    actor = get_token_actor(request)
    profiles.remove_profile(actor, lookups.get_profile(actor, name))
    return Status(204, None)
