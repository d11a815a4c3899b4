"""msgspec's validation errors, restated for the person who wrote the file."""

import re

import msgspec

from railwatch.util.text import clean

_TYPE_WORDS = {
    "array": "a list",
    "str": "text",
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
}


def key_and_cause(error: msgspec.ValidationError, mapping: str = "keys and values") -> tuple[str, str]:
    """The key is empty at the top of the document. `mapping` is the format's word for one, as "a table"."""
    cause, _, key = str(error).partition(" - at `$")
    if field := re.fullmatch(r"Object (missing required|contains unknown) field `(.*)`", cause, re.DOTALL):
        cause = f"the key '{field[2]}' is {'missing' if field[1] == 'missing required' else 'unknown'}"
    elif cause.startswith("Invalid enum value "):
        cause = f"{cause.removeprefix('Invalid enum value ')} is not a valid value"
    else:
        cause = cause.replace(" | null", "")
        for name, words in (_TYPE_WORDS | {"object": mapping}).items():
            cause = cause.replace(f"`{name}`", words)
        cause = cause[:1].lower() + cause[1:].replace("`", "")
    return clean(key.strip(".`").replace("`", "")), clean(cause)


def explain(error: msgspec.ValidationError) -> str:
    return ": ".join(filter(None, key_and_cause(error)))
