"""Django settings. The operator's configuration is in `runtime_manager.common.config`."""

import hashlib
import secrets
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

from django.utils.csp import CSP

from panel import assets
from runtime_manager.common.atomic_files import ensure_private_directory, get_or_create_secret_file
from runtime_manager.common.config import get_config

DATA_DIR = ensure_private_directory(get_config().data_dir)
_public_url = urlsplit(get_config().public_url)

DEBUG = get_config().debug
SECRET_KEY = get_or_create_secret_file(
    DATA_DIR / "secrets" / "django.key", lambda: secrets.token_urlsafe(50)
)
# Browsers share cookies between the ports of a host, so each panel needs unique cookie names.
PANEL_ID = hashlib.sha256(f"panel {SECRET_KEY}".encode()).hexdigest()[:10]

ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
CSRF_TRUSTED_ORIGINS = []
if _public_url.hostname:
    ALLOWED_HOSTS.append(
        f"[{_public_url.hostname}]" if ":" in _public_url.hostname else _public_url.hostname
    )
    _default_port = {"http": ":80", "https": ":443"}[_public_url.scheme]
    CSRF_TRUSTED_ORIGINS.append(
        f"{_public_url.scheme}://{_public_url.netloc.lower().removesuffix(_default_port)}"
    )
FORCE_SCRIPT_NAME = _public_url.path or None

INSTALLED_APPS = [
    "panel",
    "panel.accounts",
    "panel.inbox",
    "workbench",
    "runtime_manager",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "axes",
    "django_htmx",
]
MIDDLEWARE = [
    "panel.middleware.CompressionMiddleware",
    "panel.middleware.ApiErrorMiddleware",
    "django.middleware.security.SecurityMiddleware",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "panel.middleware.SignInRequiredMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "panel.middleware.ApplicationErrorMiddleware",
    "axes.middleware.AxesMiddleware",
]
ROOT_URLCONF = "panel.urls"
ASGI_APPLICATION = "panel.asgi.application"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [assets.ASSET_ROOT / "templates"],
        "OPTIONS": {
            "builtins": ["runtime_manager.templatetags.basics", "django.templatetags.static"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.messages.context_processors.messages",
                "panel.views.build_template_context",
            ],
        },
    }
]

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": DATA_DIR / "panel.sqlite3",
        # Threads that share an in-memory database fail on a lock instead of waiting for it.
        "TEST": {"NAME": DATA_DIR / "test.sqlite3"},
        "OPTIONS": {
            # A deferred transaction that upgrades to a write fails without waiting for the lock.
            "transaction_mode": "IMMEDIATE",
            "timeout": 20,
            # `sync_on_commit` syncs the commits that must survive a power failure. `fullfsync`
            # applies only to macOS, whose fsync does not flush the drive's cache.
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; "
            "PRAGMA fullfsync=ON; PRAGMA secure_delete=ON",
        },
    }
}
TEST_RUNNER = "panel.management.testing.PytestRunner"
LANGUAGE_CODE = "en"
LANGUAGES = [("en", "English")]
LOCALE_PATHS = [Path(__file__).with_name("locale")]
TIME_ZONE = "UTC"

# The URL contains a content hash, so browsers can cache the files indefinitely.
STATIC_VERSION = assets.compute_static_version()
STATIC_URL = f"{_public_url.path}/static/{STATIC_VERSION}/"
STATIC_ROOT = DATA_DIR / "static" / STATIC_VERSION
STATICFILES_DIRS = [assets.ASSET_ROOT / "static", assets.SWAGGER_UI_DIRECTORY]
STORAGES = {"staticfiles": {"BACKEND": "servestatic.storage.CompressedStaticFilesStorage"}}
SERVESTATIC_USE_ZSTD = False  # zstd compresses these files no better than gzip.

LOGIN_URL = LOGOUT_REDIRECT_URL = "sign-in"
LOGIN_REDIRECT_URL = "home"
AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "django.contrib.auth.backends.ModelBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "NumericPassword")
]
# Lock out by username: behind a proxy, all requests share one IP address. A sign-in link still
# works during a lockout.
AXES_LOCKOUT_PARAMETERS = ["username"]
SILENCED_SYSTEM_CHECKS = ["axes.W006"]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=5)
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_LOCKOUT_TEMPLATE = "accounts/locked.html"
AXES_DISABLE_ACCESS_LOG = True

SESSION_COOKIE_NAME = f"pilothouse-{PANEL_ID}"
CSRF_COOKIE_NAME = f"pilothouse-{PANEL_ID}-csrf"
SESSION_COOKIE_PATH = CSRF_COOKIE_PATH = f"{_public_url.path}/"
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _public_url.scheme == "https"
CSRF_COOKIE_HTTPONLY = True
CSRF_FAILURE_VIEW = "panel.views.handle_csrf_failure"
MESSAGE_STORAGE = "django.contrib.messages.storage.session.SessionStorage"
# A channel's form has a dozen fields for each of its models.
DATA_UPLOAD_MAX_NUMBER_FIELDS = 15_000
SECURE_CSP = {
    **dict.fromkeys(["default-src", "base-uri", "frame-ancestors"], CSP.NONE),
    **dict.fromkeys(["script-src", "style-src", "connect-src", "frame-src"], CSP.SELF),
    "img-src": [CSP.SELF, "data:"],  # A diagram. An SVG image can run and load nothing.
    **dict.fromkeys(["form-action", "manifest-src"], CSP.SELF),
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"redacted": {"()": "panel.log_formatters.RedactingFormatter"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "redacted"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {
        "workbench": {"level": "INFO" if get_config().log_runs else "WARNING"},
        "django": {"handlers": [], "level": "ERROR"},
        # The error page explains the fix.
        "django.security.DisallowedHost": {"level": "CRITICAL"},
    },
}
