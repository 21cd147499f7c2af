"""Password sign-in through the form."""

import re
import uuid

import httpx

PASSWORD = "tide tables at dawn"


def attempt_sign_in(panel, password):
    with httpx.Client(base_url=panel.url) as client:
        token = re.search(r'csrfmiddlewaretoken" value="(\w+)', client.get("/sign-in/").text)[1]
        form = {"csrfmiddlewaretoken": token, "password": password, "username": uuid.uuid4().hex}
        return client.post("/sign-in/", data=form).status_code
