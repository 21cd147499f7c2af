"""Routes of the Runtime and Channels pages."""

from django.urls import path

from runtime_manager.views import channels, runtime

urlpatterns = [
    path("runtime/", runtime.show_runtime, name="runtime"),
    path("runtime/rollback/", runtime.roll_back_runtime, name="rollback"),
    path("runtime/uninstall/", runtime.uninstall_runtime, name="uninstall"),
    path("runtime/upstream/", runtime.check_upstream_version, name="upstream"),
    path("runtime/progress/", runtime.show_install_progress, name="install-progress"),
    path("runtime/install/", runtime.install_runtime, name="install"),
    path("runtime/cancel/", runtime.cancel_install, name="cancel-install"),
    path("channels/", channels.list_channels, name="channels"),
    path("channels/new/", channels.edit_channel, name="new-channel"),
    path("channels/address/", channels.preview_request_url, name="channel-address"),
    path("channels/models/", channels.show_model_picker, name="model-picker"),
    path("channels/sync/", channels.sync_all_channels, name="sync"),
    path("channels/default-model/", channels.set_default_model, name="default-model"),
    path("channels/rotate-key/", channels.rotate_key, name="rotate-key"),
    path("channels/<str:name>/edit/", channels.edit_channel, name="channel"),
    path("channels/<str:name>/test/", channels.test_channel, name="test-channel"),
    path("channels/<str:name>/remove/", channels.remove_channel, name="remove-channel"),
]
