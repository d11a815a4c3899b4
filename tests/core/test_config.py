import re
from pathlib import Path

import pytest

from railwatch import config
from railwatch.bus.connection import Broker
from railwatch.errors import RailwatchError
from railwatch.util.addresses import parse_broker
from tests.support import needs


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "c.toml").write_bytes(text.encode())
        return config.load(tmp_path / "c.toml")

    return load


def test_a_file_saved_on_windows_reads_and_its_paths_are_relative_to_it(load, tmp_path):
    settings = load('\ufeffcluster = "lab"\r\ntopology = "t.conf"\r\n[agent]\r\nsample_interval_s = 2\r\n')
    assert (settings.cluster, settings.topology, settings.agent.sample_interval_s) == (
        "lab",
        tmp_path / "t.conf",
        2,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\ncluster = lab", ":2: not valid TOML: Invalid value (put text in straight double quotes)"),
        ('clutser = "a"', ":1: clutser: unknown key; did you mean 'cluster'?"),
        ('[broker]\n\ncluster = "a"', ":3: broker.cluster: unknown key; it belongs above the first [table]"),
        ('url = "mqtt://a"', ":1: url: unknown key; it belongs under [broker]"),
        ("\n[agnet]", ":2: agnet: unknown key; did you mean 'agent'?"),
        ('broker = "mqtt://a"', ":1: broker: expected a table, got text"),
        ("[monitor]\nfabric_poll_s = 0.1", ":2: monitor.fabric_poll_s: must be 0 (off) or at least 1"),
        ("[agent]\nsample_interval_s = 0", ":2: agent.sample_interval_s: expected a number >= 0.05"),
        ("[agent]\nsample_interval_s = nan", ":2: agent.sample_interval_s: expected a number >= 0.05"),
        ("[agent]\nrails = [1]", ":2: agent.rails: expected text, got a whole number"),
        ('[slurm]\nenabled = "yes"', ":2: slurm.enabled: expected true or false, got text"),
        ('log_level = "INFO"', ":1: log_level: 'INFO' is not one of debug, info, warning, error"),
        (
            '[[monitor.webhooks]]\nurl = "http://127.0.0.1"\nkind = "slak"',
            ":3: monitor.webhooks.kind: 'slak' is not one of json, alertmanager, slack",
        ),
        ("[agent]\n[agent.worker_env]\nA = 1", ":2: agent.worker_env: expected text, got a whole number"),
        ("[agent]\nstate_dir = 3", ":2: agent.state_dir: expected a path"),
        ('cluster = "a/#"', ":1: cluster: 'a/#' is not a valid cluster name"),
        ('nodes = "n[2-1]"', ":1: nodes: the range '2-1' in 'n[2-1]' runs backwards"),
        ('[broker]\nurl = "localhost"', ":2: broker.url: 'localhost' must start with mqtt://"),
        ('[broker]\npassword = "p"', ":1: broker.username: missing: a password needs a username"),
        ('[faults.rules]\n"port-dwn" = {}', ":2: faults.rules.port-dwn: no rule has this code; did you mean"),
        (
            '[faults.rules.xid-9]\nseverity = "bad"',
            ":1: faults.rules.xid-9: severity: 'bad' is not a valid value; use info",
        ),
        (
            '[faults.rules]\nxid-9 = "critical"',
            ":2: faults.rules.xid-9: expected a table, got text; a rule is a table",
        ),
        ("[faults.rules]\nxid-9 = { limit = 2 }", ":2: faults.rules.xid-9: this rule has no limit"),
        ("[faults.rules]\nport-down = { quiet_s = 2 }", ":2: faults.rules.port-down: quiet_s does not apply"),
        ('[tls]\ncert = "c"\nca = "a"', ":1: tls.key: missing"),
    ],
)
def test_a_bad_config_gets_its_name_place_and_cause(load, tmp_path, text, message):
    with pytest.raises(RailwatchError) as caught:
        load(text)
    assert str(caught.value).startswith(f"{tmp_path / 'c.toml'}{message}")


@pytest.mark.parametrize(
    ("url", "meant"),
    [
        ("mqtt://a", "mqtt://a:1883"),
        (" MQTTS://a.b/ ", "mqtts://a.b:8883"),
        ("mqtt://[::1]:99", "mqtt://[::1]:99"),
    ],
)
def test_broker_addresses(url, meant):
    assert str(parse_broker(url)) == meant


@pytest.mark.parametrize(
    "url",
    [
        "",
        "http://a",
        "mqtt://",
        "mqtt://a:0",
        "mqtt://a:x",
        "mqtt://a:70000",
        "mqtt://a..b",
        "mqtt://::1",
        "mqtt://a/b",
    ],
)
def test_bad_broker_addresses(url):
    with pytest.raises(RailwatchError):
        parse_broker(url)


def test_a_password_in_an_address_is_refused_and_not_repeated():
    with pytest.raises(RailwatchError, match=r"\[broker\]") as caught:
        parse_broker("mqtt://me:secret@a")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(("content", "cause"), [(None, "cannot read"), ("", "not a PEM"), ("é", "not a PEM")])
def test_a_bad_certificate_file_is_named(load, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "ca.crt").write_text(content)
    with pytest.raises(RailwatchError, match=f"ca.crt: {cause}"):
        Broker(load('[broker]\nurl = "mqtts://127.0.0.1"\n[tls]\nca = "ca.crt"'))


def test_an_endless_file_is_refused():
    with pytest.raises(RailwatchError, match="larger than the limit"):
        config.load(Path("/dev/zero"))


def test_the_manual_lists_exactly_the_keys_that_there_are():
    manual = (needs.REPOSITORY / "docs/configuration.md").read_text()
    keys = {
        f"{table}.{key}".lstrip(".")
        for table, struct in config.reading._TABLES.items()
        for key in struct.__struct_fields__
    }
    assert (
        set(re.findall(r"^\| `([a-z_.]+)` \|", manual, re.MULTILINE)) == keys - config.reading._TABLES.keys()
    )
