"""`railwatch init --operator`. tests/system/test_operators.py uses the certificates on a real broker."""

import shutil

import pytest

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.identity import certificates, holders
from railwatch.rpc.agent_client import who_am_i
from railwatch.util import names
from railwatch_tui.commands import init, revoke
from railwatch_tui.setup import doctor


def write_all(folder):
    init.run(Config(), None, "n1", "127.0.0.1", folder, False)


@pytest.fixture
def site(tmp_path):
    write_all(tmp_path / "site")
    init.add_operators(tmp_path / "site", ["op1"])
    return tmp_path / "site"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def subject(home):
    return doctor.subject_of((home / "tls.crt").read_text())


def test_adding_a_person_changes_only_the_acl_even_if_other_certificates_are_due(site, monkeypatch):
    monkeypatch.setattr(certificates, "is_far_from_expiry", lambda _: False)
    before = contents(site)
    init.add_operators(site, ["op2"])
    after = contents(site)
    assert [path for path in before if before[path] != after[path]] == ["broker/acl"]
    assert subject(site / "operators/op2") == "role:operator:op2"
    assert (site / "operators/op2/tls.key").stat().st_mode & 0o077 == 0


def test_init_renews_a_persons_certificate_and_keeps_the_key(site, monkeypatch):
    before = contents(site / "operators/op1")
    monkeypatch.setattr(certificates, "is_far_from_expiry", lambda _: False)
    write_all(site)
    after = contents(site / "operators/op1")
    assert [path for path in before if before[path] != after[path]] == ["tls.crt"]


def test_a_revoked_person_gets_a_new_key_only_by_name(site, tmp_path):
    home = site / "operators/op1"
    shutil.copytree(home, tmp_path / "backup")
    revoke.run("op1", site)
    write_all(site)
    assert not (home / "tls.key").exists()
    shutil.copytree(tmp_path / "backup", home, dirs_exist_ok=True)
    write_all(site)
    assert subject(home) == "role:operator:op1"
    init.add_operators(site, ["op1"])
    assert subject(home) == "role:operator:op1:2"
    assert (home / "tls.key").read_text() != (tmp_path / "backup/tls.key").read_text()


def test_a_person_with_a_nodes_name_must_be_told_from_it(site):
    init.add_operators(site, ["n1"])
    with pytest.raises(RailwatchError, match="both a person and a node"):
        revoke.run("n1", site)
    revoke.run("operators/n1", site)
    assert (site / "nodes/n1/tls.key").exists() and not (site / "operators/n1/tls.key").exists()


@pytest.mark.parametrize("name", ["", "2", "../x", "a:2", "a b", "a\nuser x", "a" * 33, "viewer", "me@host"])
def test_a_name_that_is_not_a_persons_is_refused(name):
    with pytest.raises(RailwatchError, match="name"):
        holders.require_persons([name])


def test_a_folder_without_a_cluster_is_left_alone(tmp_path):
    with pytest.raises(RailwatchError, match="has no cluster"):
        init.add_operators(tmp_path / "typo", ["op1"])
    assert not (tmp_path / "typo").exists()


@pytest.mark.parametrize(
    ("given", "role", "person"),
    [
        ("role:operator:op1:3", "role:operator", "op1"),
        ("role:operator:2", "role:operator", None),
        ("role:viewer:op1", "role:viewer:op1", None),
        ("operator:2", "operator", None),
    ],
)
def test_only_a_persons_subject_has_a_name(given, role, person):
    assert (names.role_of(given), names.person_of(given)) == (role, person)


def test_under_sudo_the_declared_name_is_the_persons(monkeypatch):
    monkeypatch.setenv("SUDO_USER", "op1")
    assert who_am_i() == f"op1@{names.this_host()}"
