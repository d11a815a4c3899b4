"""Mosquitto's config and ACL for a cluster."""

import os
import re
from collections.abc import Iterable, Iterator

from railwatch.fleet.fleet import MAX_LISTING_BYTES
from railwatch.runtime import revoked
from railwatch.util import names
from railwatch.wire.topics import Topics

INSTALLED_AT = "/etc/mosquitto/railwatch"
CRL = "crl.pem"
_CAFILE = re.compile(r"(?m)^[ \t]*cafile[ \t]+(.*/)ca\.crt[ \t]*$")
TUNING = f"""\
# Keep subscribers' sessions, and the alerts queued for them, across a restart.
# A crash between two saves loses no alert, because agents resend those of the last minute.
persistence true
autosave_interval 20

# With the default of 1,000, a new viewer would get only some of the retained messages, and no error.
# This limit is enough for 100,000 nodes. The queue takes memory only when it is used.
max_queued_messages 1000000
max_packet_size {MAX_LISTING_BYTES}
set_tcp_nodelay true
"""


def config(port: int, key_folder: str = INSTALLED_AT) -> str:
    return f"""\
# Written by Railwatch, for Mosquitto 2.0 or later. Copy this folder to {INSTALLED_AT}.
listener {port}
cafile {INSTALLED_AT}/ca.crt
certfile {key_folder}/tls.crt
keyfile {key_folder}/tls.key
require_certificate true
use_identity_as_username true
acl_file {INSTALLED_AT}/acl

{TUNING}"""


def config_with_crl(text: str) -> str:
    """Each listener that trusts the cluster's authority gets its CRL, unless the site has its own."""
    sections = []
    for section, folder in _listeners(text):
        if folder and not _values(section, "crlfile"):
            sections.append(_CAFILE.sub(rf"\g<0>\ncrlfile \g<1>{CRL}", section))
        else:
            sections.append(section)
    return "".join(sections)


def uses_crl(text: str) -> bool:
    ours = [(section, folder) for section, folder in _listeners(text) if folder]
    return bool(ours) and all(_values(section, "crlfile") == [f"{folder}/{CRL}"] for section, folder in ours)


def _listeners(text: str) -> Iterator[tuple[str, str]]:
    """Each listener's lines, and the folder of its CA file if that is the cluster's CA, or else "".

    The cluster's CA file is the one beside the ACL. No other listener is given a CRL, because Mosquitto does
    not start if a listener names a CRL that is not there.
    """
    folders = {INSTALLED_AT, *map(os.path.dirname, _values(text, "acl_file"))}
    for section in re.split(r"(?m)^(?=[ \t]*listener[ \t])", text):
        trusted = _values(section, "cafile")
        yield section, next((folder for folder in folders if trusted == [f"{folder}/ca.crt"]), "")


def _values(text: str, key: str) -> list[str]:
    return [value.strip() for value in re.findall(rf"(?m)^[ \t]*{key}[ \t](.*)$", text)]


def acl(topics: Topics) -> str:
    lines = [
        "# A node may publish only under the name in its certificate (%u), and may read nothing.",
        *(f"pattern write {topic}" for topic in _of_node(topics, "%u")),
    ]
    for role in (names.VIEWER, names.OPERATOR, names.MONITOR):
        lines += ["", *_rights(topics, role, role)]
    return "\n".join(lines) + "\n"


def acl_with(text: str, entries: list[revoked.Revoked], topics: Topics) -> str:
    """Denies each revoked subject everything, and gives its rights to the holder's next subject.

    This covers what a CRL does not: a connection that is open, and a certificate that is not on record.
    """
    present = set(text.split("\n"))
    for count, (subject, holder) in enumerate(entries, 1):
        heading = f"# {subject} is revoked."
        if heading not in present:
            successor = revoked.current_subject(holder, entries[:count])
            lines = ["", heading, f"user {subject}", "topic deny #", *_rights(topics, successor, holder)]
            text = text.rstrip("\n") + "\n" + "\n".join(lines) + "\n"
    return text


def acl_with_persons(text: str, persons: Iterable[str], topics: Topics) -> str:
    """Gives each person an operator's rights. Mosquitto has no groups, so each needs lines of their own."""
    present = set(text.split("\n"))
    for subject in sorted(map(names.subject_of_person, persons)):
        if f"user {subject}" not in present:
            text = text.rstrip("\n") + "\n\n" + "\n".join(_rights(topics, subject, subject)) + "\n"
    return text


def acl_upgraded(text: str, topics: Topics) -> str:
    """Lets the monitor write the topics that an earlier `init` did not know, each beside one that it did."""
    for known, added in (
        (topics.standing, topics.fabric),
        (topics.node("+", "inventory"), topics.node("+", "recent")),
    ):
        old = f"topic write {known}\n"
        new = f"topic write {added}\n"
        if new not in text:
            text = "".join(line + new if line == old else line for line in text.splitlines(keepends=True))
    return text


def _of_node(topics: Topics, name: str) -> list[str]:
    return [topics.node(name, "#"), f"{topics.root}alerts/+/{name}"]


def _rights(topics: Topics, subject: str, holder: str) -> list[str]:
    writes = {
        names.VIEWER: [],
        names.OPERATOR: [topics.run("+")],
        names.MONITOR: [
            topics.roster,
            topics.topology,
            topics.monitor,
            topics.standing,
            topics.fabric,
            topics.incidents,
            topics.finding("+"),
            topics.job("+"),
            topics.run("+"),
            # To remove what a retired node has left.
            *(topics.node("+", leaf) for leaf in ("presence", "status", "inventory", "recent")),
            f"{topics.root}alerts/#",
        ],
    }
    # Patterns apply to every user, so a subject that is no node's name is denied what they would give it.
    lines = [f"user {subject}", *(f"topic deny {topic}" for topic in _of_node(topics, subject))]
    role = names.role_of(holder)
    lines += [f"topic write {topic}" for topic in writes.get(role, _of_node(topics, holder))]
    if role in writes:
        lines.append(f"topic read {topics.root}#")
    return lines
