"""The list of revoked certificate subjects that lies beside a role's `tls.ca`.

Python's gRPC takes no CRL, and a CRL could not name a certificate whose serial number was never
recorded. So revoking retires the subject itself: the holder's next certificate has another one.
"""

import os
from typing import NamedTuple

from railwatch.config import TlsConfig
from railwatch.errors import RailwatchError
from railwatch.files.disk import read_text
from railwatch.util.text import quoted

FILE_NAME = "revoked.txt"
_HEADING = "# Written by `railwatch revoke`. Each line has a revoked certificate subject, and its holder.\n"


class Revoked(NamedTuple):
    subject: str
    # A node's name, or a role.
    holder: str


def parse(text: str, place: object) -> list[Revoked]:
    if not text.strip():
        # Even an empty list has its heading. An empty file is what a copy to a full disk leaves.
        raise RailwatchError(f"{place}: the file is empty: copy it again")
    entries = []
    for number, line in enumerate(text.split("\n"), 1):
        words = line.partition("#")[0].split()
        if len(words) == 2:
            entries.append(Revoked(*words))
        elif words:
            raise RailwatchError(f"{place}:{number}: expected a subject and its holder: copy the file again")
    return entries


def text_of(entries: list[Revoked]) -> str:
    return _HEADING + "".join(f"{subject} {holder}\n" for subject, holder in entries)


def subjects(tls: TlsConfig) -> set[str]:
    """Reads the file each time, so that a new list applies at once, to open connections too."""
    if tls.ca is None or not os.path.lexists(path := tls.ca.with_name(FILE_NAME)):
        return set()
    return {entry.subject for entry in parse(read_text(path), path)}


def require_unrevoked(tls: TlsConfig, presented: set[str]) -> None:
    """A list that cannot be read refuses everyone."""
    if found := presented & subjects(tls):
        raise RailwatchError(f"the certificate of {quoted(min(found))} has been revoked")


def current_subject(holder: str, entries: list[Revoked]) -> str:
    """The holder's name and, after a revocation, a number not yet in the list. A subject has at most 64
    bytes.
    """
    numbers = [number for number, entry in enumerate(entries, 2) if entry.holder == holder]
    return f"{holder[:56]}:{numbers[-1]}" if numbers else holder
