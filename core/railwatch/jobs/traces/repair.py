"""Repairs the names that PyTorch writes into a trace without escaping them.

With `with_stack=True`, a Python frame's name is copied into the JSON as it is. It can hold bytes that are not
UTF-8, quotes, backslashes and line breaks. PyTorch always writes "pid" after the name, which shows where a
bad name ends.
"""

import json
import re

# Our choice: longer than a path and a function's name. It limits the search in a file that is damaged.
_MAX_NAME = 8192
_VALID_REST = r'(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"\s*(?:\}|,\s*"[\w ]+"\s*:)'
# A name never reaches into the next event, which would hide a part of the file that is missing.
_BAD_NAME = rf'(?s)"name": ?"(?!{_VALID_REST})((?:(?!"ph": ?").){{0,{_MAX_NAME}}}?)"(?=,\s*"pid":)'


def with_valid_names(text: bytes) -> bytes:
    """The same JSON, with bad names escaped, and U+FFFD for each byte that is not UTF-8."""
    decoded = text.decode(errors="replace")
    return re.sub(_BAD_NAME, lambda name: f'"name": {json.dumps(name[1])}', decoded).encode()
