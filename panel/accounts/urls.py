"""Routes for signing in, the password and API tokens."""

from django.contrib.auth.views import LogoutView
from django.urls import path

from panel.accounts import views

urlpatterns = [
    path("sign-in/", views.SignInView.as_view(), name="sign-in"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("link/<str:token>/", views.sign_in_with_link, name="login-link"),
    path("tokens/", views.manage_tokens, name="tokens"),
    path("tokens/rotate/", views.rotate_token, name="rotate-token"),
    path("tokens/revoke/", views.revoke_token, name="revoke-token"),
    path("password/", views.change_password, name="password"),
]
