"""`feature_list.json`, of anthropics/claude-quickstarts."""

from pathlib import Path
from typing import Any

from loopguard.checks.plans.fields import entries
from loopguard.core.plan_items import Item


def read(data: Any, _path: Path) -> list[Item] | None:
    """The features, in their order; None for another format."""
    if not isinstance(data, list):
        return None
    return [
        Item(
            feature.title("description", "title", "name"),
            feature.passes(),
            section=feature.text("category"),
            criteria=feature.texts("steps"),
        )
        for feature in entries(data, "the list")
    ]
