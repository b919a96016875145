"""Which of a tracker's traits are worth keeping. Only the models read a profile, and they need no one's name."""

import re
from typing import Any

from connectors.dialects.values import fold

_PERSONAL = re.compile(
    r"email|phone|address|street|postal|postcode|zipcode|birth|avatar|photo|picture|passw|token|secret|passport"
    r"|(first|last|middle|full|given|family|sur|nick|user|display|customer|contact|billing|shipping)name"
    r"|(card|account|mobile|tax|vat|licen[cs]e)(number|no$)|(user|customer|anonymous|device|external|tax|national)id$"
    r"|^(name|id|ip|mail|tel|mobile|fax|zip|dob|ssn|iban|website|description|lat|latitude|lng|lon|longitude)$"
)
_MAX_TEXT = 100


def impersonal(traits: dict[str, Any]) -> dict[str, Any]:
    """Flags, numbers and short labels, under names that are not plainly personal.

    >>> impersonal({"plan": "gold", "firstName": "A", "login": "a@example.com", "company": {"id": 1}, "age": None})
    {'plan': 'gold', 'age': None}
    """
    return {name: value for name, value in traits.items() if _is_label(value) and not _PERSONAL.search(fold(name))}


def _is_label(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= _MAX_TEXT and "@" not in value
    return not isinstance(value, dict | list)
