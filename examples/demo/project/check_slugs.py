"""The demo's pytest suite. Its name keeps loopguard's own test run from collecting it."""

import pytest
from slugs import slug


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("hello", "hello"),
        ("hello world", "hello-world"),
        ("Hello", "hello"),
        ("HELLO World", "hello-world"),
        ("ação", "acao"),
        ("Pão de Queijo", "pao-de-queijo"),
        ("stop!", "stop"),
        ("  one,  two  ", "one-two"),
    ],
)
def test_slug(title, expected):
    assert slug(title) == expected
