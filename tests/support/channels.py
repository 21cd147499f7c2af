"""Adds a channel with one manually configured model."""


def add_model(panel, url, name, **model_fields):
    fields = {f"form-0-{key}": value for key, value in (model_fields | {"id": "one"}).items()}
    panel.add_channel(url, name, model_ids="", **fields, **{"form-TOTAL_FORMS": 1})
    return f"{name}/one"
