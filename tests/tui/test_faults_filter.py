"""railwatch faults filter, on clusterd's own test cases."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from railwatch.errors import RailwatchError
from railwatch_tui.cli.main import app
from tests.support import needs

FAULT, UNHEALTHY = "huawei.com/Ascend910-Fault", "huawei.com/Ascend910-Unhealthy"
ALL = "job1,job2,job3,job4,job5"


def run(*arguments):
    done = CliRunner().invoke(app, ["faults", "filter", *map(str, arguments)], catch_exceptions=False)
    return json.loads(done.stdout) if "--json" in arguments else done.stdout


def split(name, folder):
    """Each document as a file, by its number."""
    texts = needs.capture(f"ascend/clusterd/{name}").read_text().split("\n---\n")
    for number, text in enumerate(texts, 1):
        (folder / f"{number}.yaml").write_text(text)
    return {number: folder / f"{number}.yaml" for number in range(1, len(texts) + 1)}


def decoded(document, fields=None):
    """With each fault list parsed, since its layout is free."""
    for node in document.values():
        records = json.loads(node["DeviceList"][FAULT])
        node["DeviceList"][FAULT] = [{key: record[key] for key in fields or record} for record in records]
    return document


def expected(path, fields=None):
    return decoded(yaml.safe_load(path.read_text()), fields)


def test_the_reference_case_and_its_intermediate_documents(tmp_path):
    docs = split("uce_fault_processor_test.yaml", tmp_path)
    tolerant = ",".join(job for job, yes in yaml.safe_load(docs[5].read_text()).items() if yes)
    given = ("--device-info", docs[1], "--jobs", docs[4], "--tolerant", tolerant, "--json", "--at")
    assert decoded(run(*given, 109_000)) == decoded(run(*given, 110_000)) == expected(docs[2])
    assert run(*given, 109_000, "--stage", "devices") == yaml.safe_load(docs[3].read_text())
    assert run(*given, 109_000, "--stage", "jobs") == yaml.safe_load(docs[6].read_text())
    fields = ("npu_name", "fault_time_and_level_map")
    assert decoded(run(*given, 110_001), fields) == expected(docs[1], fields)


def test_the_scenarios(tmp_path):
    docs = split("uce_scenario_test.yaml", tmp_path)
    given = ("--device-info", docs[1], "--jobs", docs[3], "--tolerant", ALL, "--reports", docs[5])
    # Its expected records have no level fields.
    fields = ("fault_type", "npu_name", "fault_code", "fault_time_and_level_map")
    assert decoded(run(*given, "--at", 100_000, "--json"), fields) == expected(docs[2], fields)
    text = " ".join(run(*given, "--at", 100_000).split())
    assert (
        "Ascend910-2 80E01801 RestartBusiness held job job3 is recovering from the fault, for 25 s more"
        in text
    )
    assert "JOB TOLERANT FAULTS HELD ON OUTLOOK job1 yes 2 devices can continue" in text
    assert "job3 yes 1 device affected by node2/Ascend910-2" in text


def test_accompanying_faults(tmp_path):
    docs = split("uce_accompany_processor_test.yaml", tmp_path)
    assert decoded(run("--device-info", docs[1], "--at", 95_000, "--json")) == expected(docs[2])


@pytest.mark.parametrize("name", ["deviceinfo_faults.json", "deviceinfo_no_faults.json"])
def test_a_config_map_with_nothing_to_hold_passes_through_however_it_is_wrapped(tmp_path, name):
    bare = needs.capture(f"ascend/configmap/{name}")
    wrapped = {"metadata": {"name": "mindx-dl-deviceinfo-n7"}, "data": {"DeviceInfoCfg": bare.read_text()}}
    (tmp_path / "one.json").write_text(json.dumps(wrapped))
    (tmp_path / "list.yaml").write_text(yaml.safe_dump({"kind": "List", "items": [wrapped]}))
    fields = ("npu_name", "fault_level", "fault_time_and_level_map")
    lists = decoded({"": json.loads(bare.read_text())["DeviceInfo"]}, fields)[""]["DeviceList"]
    for path in (bare, tmp_path / "one.json", tmp_path / "list.yaml"):
        result = decoded(run("--device-info", path, "--node", "n7", "--at", 0, "--json"), fields)
        assert result["mindx-dl-deviceinfo-n7"]["DeviceList"] == lists


def record(device, **levels):
    stamps = {code[1:]: {"fault_time": 1, "fault_level": level} for code, level in levels.items()}
    return {
        "fault_type": "CardUnhealthy",
        "npu_name": f"Ascend910-{device}",
        "fault_code": ", ".join(stamps),
        "fault_time_and_level_map": stamps,
    }


def test_the_level_and_the_unhealthy_list_are_recomputed(tmp_path):
    records = [
        record(2, _80E01801="RestartBusiness", _81A3880C="SubHealthFault"),
        record(10, _80E01801="RestartBusiness") | {"fault_level": "ManuallySeparateNPU"},
    ]
    lists = {FAULT: json.dumps(records), UNHEALTHY: "Ascend910-2,Ascend910-3,Ascend910-10"}
    (info := tmp_path / "info.json").write_text(json.dumps({"DeviceInfo": {"DeviceList": lists}}))
    (jobs := tmp_path / "jobs.yaml").write_text("7: {n: {device: [{device_id: 2}, {device_id: '10'}]}}")
    result = run("--device-info", info, "--jobs", jobs, "--tolerant", "7", "--at", 2, "--json")
    assert decoded(result, ("fault_code", "fault_handling"))["mindx-dl-deviceinfo-n"]["DeviceList"] == {
        FAULT: [
            {"fault_code": "", "fault_handling": "ManuallySeparateNPU"},
            {"fault_code": "81A3880C", "fault_handling": "SubHealthFault"},
        ],
        UNHEALTHY: "Ascend910-10,Ascend910-3",
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"n: {{DeviceList: {{{FAULT}: '[{{oops'}}}}", "not valid JSON"),
        (f"n: {{DeviceList: {{{FAULT}: '[{{}}]'}}}}", "the key 'fault_type' is missing"),
        (f"n: {{DeviceList: {{{FAULT}: '{{}}'}}}}", "not a list of faults"),
        (f"n: {{DeviceList: {{{FAULT}s: '[]'}}}}", "has no fault list"),
        ("a: 1\n---\nb: 2", "has 2 YAML documents"),
        ("# nothing", "has 0 YAML documents"),
        ("{}", "lists no node"),
        ("a: &x [1]\nb: *x", "aliases"),
    ],
)
def test_a_fault_list_that_cannot_be_read_is_an_error_and_never_no_faults(tmp_path, text, words):
    (path := tmp_path / "info.yaml").write_text(text)
    with pytest.raises(RailwatchError, match=words):
        run("--device-info", path, "--at", 0)
