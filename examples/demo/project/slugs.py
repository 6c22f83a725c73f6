"""The code that the demo's agent works on."""


def slug(title):
    text = title
    return text.replace(" ", "-")
