"""The root URL configuration."""

from django.urls import include, path

from panel import views
from panel.metrics import export_metrics

urlpatterns = [
    path("healthz", views.check_health, name="healthz"),
    path("metrics", export_metrics),
    path("manifest.json", views.get_manifest, name="manifest"),
    path("service-worker.js", views.get_service_worker),
    path("api/v1/", include("panel.api.urls")),
    path("inbox/", include("panel.inbox.urls")),
    path("", include("panel.accounts.urls")),
    path("", include("workbench.web.urls")),
    path("", include("runtime_manager.urls")),
]

handler400 = views.handle_bad_request
handler404 = views.handle_not_found
handler500 = views.handle_server_error
