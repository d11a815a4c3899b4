"""`railwatch revoke`: revokes the certificates of a node, person or role, and says what to copy where."""

from pathlib import Path

from railwatch import config
from railwatch.errors import RailwatchError
from railwatch.files.disk import read_text
from railwatch.identity import holders, mosquitto
from railwatch.identity.certificates import Authority
from railwatch.runtime import revoked
from railwatch.runtime.daemon import own_state_dir
from railwatch.util import hostlist, names
from railwatch.wire.topics import Topics
from railwatch_tui.commands import output
from railwatch_tui.setup import revocations


def run(name: str, folder: Path) -> int:
    if not (folder / "ca/ca.crt").exists():
        raise RailwatchError(
            f"{folder} has no ca/ca.crt: set --dir to the folder that `railwatch init` wrote"
        )
    settings = config.load(folder / "monitor/railwatch.toml")
    # Check these before changing anything: without them, the broker would never learn of the revocation.
    for needed in ("acl", "mosquitto.conf"):
        read_text(folder / "broker" / needed)
    with own_state_dir(folder / "ca", "railwatch"):
        try:
            authority = Authority(folder / "ca", settings.cluster)
            nodes = {*hostlist.nodes(settings.nodes), *(path.name for path in folder.glob("nodes/*"))}
            holder = holders.named(name, nodes | authority.nodes(), authority.persons())
            home = folder / _home_of(holder)
            is_new = authority.revoke(holder, home)
            revocations.publish(folder, authority, Topics(settings.cluster))
        except OSError as error:
            raise RailwatchError(
                f"{error.filename}: cannot write: {error.strerror}. Fix that, and run this command again"
            ) from None
    _say_what_follows(folder, home, holder, is_new, settings.broker.address.at.host)
    return 0


def _home_of(holder: str) -> str:
    if person := names.person_of(holder):
        return f"{holders.PERSONS}/{person}"
    return holder.removeprefix("role:") if holder in holders.ROLES.values() else f"nodes/{holder}"


def _say_what_follows(folder: Path, home: Path, holder: str, is_new: bool, broker_host: str) -> None:
    person = names.person_of(holder)
    name = person or holder.removeprefix("role:")
    again = f"`railwatch init --operator {person}`" if person else "`railwatch init` again"
    listed = folder / "ca" / revoked.FILE_NAME
    if is_new:
        output.say(f"Revoked every certificate of {name}, and deleted its key from {home}.")
    else:
        output.say(f"Every certificate of {name} was already revoked.")
    output.say(
        f"For a new key and certificate, run {again}, and copy {home}/.",
        "",
        "The revoked certificates keep working until you have done steps 1 and 2.",
        f"1. Copy {folder / 'broker'}/ to {broker_host}, and run these commands there.",
        "   The restart also ends the connections that are open.",
        f"     cp -rT broker {mosquitto.INSTALLED_AT}",
        f"     chown -R mosquitto: {mosquitto.INSTALLED_AT}",
        "     systemctl restart mosquitto",
        f"2. Copy {listed} to /etc/railwatch/agent/ on every node,",
        "   and to /etc/railwatch/monitor/ on the monitor's host. It applies at once, with no restart.",
        "3. Copy the same file to your ~/.config/railwatch/.",
        "   `railwatch doctor --nodes all` then names the nodes that still lack the file.",
    )
    settings = folder / "broker/mosquitto.conf"
    if not mosquitto.uses_crl(read_text(settings)):
        output.say(
            "",
            f"{settings} has its own cafile or crlfile, so {name} can still connect.",
            "The ACL denies it every topic.",
            f"To refuse the connection too, add {mosquitto.CRL} to that listener's crlfile.",
        )
