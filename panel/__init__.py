"""The Django project: settings, sign-in, the server and the command line."""
