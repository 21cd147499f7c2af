"""Named secrets other than channel credentials, encrypted at rest."""

from runtime_manager.models import Secret
from runtime_manager.permissions import Actor, Permission, require_permission
from runtime_manager.secrets import encryption


def set_secret(actor: Actor, name: str, value: str) -> None:
    """An empty `value` deletes the secret."""
    require_permission(actor, Permission.ADMIN)
    if value:
        Secret.objects.update_or_create(
            name=name, defaults={"sealed": encryption.encrypt_secret(value)}
        )
    else:
        Secret.objects.filter(name=name).delete()


def get_secret(name: str) -> str:
    """Return "" if the secret does not exist or its encryption key is lost."""
    secret = Secret.objects.filter(name=name).first()
    return (encryption.decrypt_secret(secret.sealed) or "") if secret else ""


def list_secret_names(prefix: str) -> list[str]:
    """Return the names that start with `prefix`, without it."""
    names = Secret.objects.filter(name__startswith=prefix).values_list("name", flat=True)
    return sorted(name.removeprefix(prefix) for name in names)


def reencrypt_secrets(actor: Actor) -> None:
    for secret in Secret.objects.all():
        if value := encryption.decrypt_secret(secret.sealed):
            set_secret(actor, secret.name, value)
