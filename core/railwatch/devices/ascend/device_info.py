"""MindCluster's device-info documents: read into one record for each code, and written back."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from railwatch.devices.ascend.levels import Level, is_benign, worst_level
from railwatch.errors import RailwatchError
from railwatch.files import documents
from railwatch.util.text import clean, quoted

CONFIG_MAP_PREFIX = "mindx-dl-deviceinfo-"
_FAULTS = "-Fault"
# Each list of devices, and the types of fault that put a device on it.
_LISTS = {"-Unhealthy": ("CardUnhealthy", "PublicFault"), "-NetworkUnhealthy": ("CardNetworkUnhealthy",)}
_WHAT = "a device-info document"


class _Stamp(Struct):
    fault_time: int
    # Not a Level, since a newer MindCluster may have more.
    fault_level: str


class _Record(Struct):
    fault_type: str
    npu_name: str
    fault_code: str
    fault_level: str = ""
    fault_time_and_level_map: dict[str, _Stamp] | None = None


class _Info(Struct, rename="pascal"):
    device_list: dict[str, str]
    cm_name: str = ""


class DeviceCode(NamedTuple):
    # The key of its list, without the suffix: huawei.com/Ascend910.
    resource: str
    device: str
    fault_type: str
    # Empty for a chip that was only separated by hand.
    code: str
    time_ms: int
    level: str

    @property
    def grade(self) -> Level:
        """As for an unlisted code, a level that is not known separates the chip."""
        return Level(self.level) if self.level in tuple(Level) else Level.SEPARATE


class NodeInfo(NamedTuple):
    # Empty if the document does not say whose it is.
    node: str
    lists: dict[str, str]
    codes: list[DeviceCode]

    @property
    def resources(self) -> list[str]:
        return [key.removesuffix(_FAULTS) for key in self.lists if key.endswith(_FAULTS)]


def load(path: Path) -> list[NodeInfo]:
    """clusterd's own form, a ConfigMap or a list of them, or just a ConfigMap's DeviceInfoCfg."""
    document = documents.convert(documents.read(path), dict[str, Any], str(path), _WHAT)
    if "DeviceInfo" in document:
        found = [("", document["DeviceInfo"])]
    elif "items" in document or "data" in document:
        items = documents.convert(document.get("items", [document]), list[_ConfigMap], str(path), _WHAT)
        found = [(item.metadata.name, _unwrap(item, path)) for item in items]
    else:
        found = list(document.items())
    if not found:
        raise RailwatchError(f"{path}: lists no node")
    return [_node(name, info, f"{path}: {clean(name, 80)}" if name else str(path)) for name, info in found]


class _Metadata(Struct):
    name: str


class _ConfigMap(Struct):
    metadata: _Metadata
    data: dict[str, str]


def _unwrap(config_map: _ConfigMap, path: Path) -> object:
    place = f"{path}: {clean(config_map.metadata.name, 80)}"
    if "DeviceInfoCfg" not in config_map.data:
        raise RailwatchError(f"{place}: has no DeviceInfoCfg")
    inner = documents.from_json(config_map.data["DeviceInfoCfg"], f"{place}: DeviceInfoCfg")
    return documents.convert(inner, dict[str, Any], place, _WHAT).get("DeviceInfo")


def _node(name: str, info: object, place: str) -> NodeInfo:
    lists = documents.convert(info, _Info, place, _WHAT).device_list
    node = NodeInfo(name.removeprefix(CONFIG_MAP_PREFIX), lists, [])
    # A list that is misspelled or left out must not read as one with no faults.
    if not node.resources:
        raise RailwatchError(f"{place}: has no fault list, such as huawei.com/Ascend910{_FAULTS}")
    for resource in node.resources:
        within = f"{place}: {clean(resource, 80)}{_FAULTS}"
        text = lists[resource + _FAULTS].strip() or "[]"
        # Go writes an empty list as null.
        records = documents.from_json("[]" if text == "null" else text, within)
        for record in documents.convert(records, list[_Record], within, "a list of faults"):
            node.codes.extend(_split(resource, record, within))
    return node


def _split(resource: str, record: _Record, place: str) -> Iterable[DeviceCode]:
    codes = [code for code in record.fault_code.replace(" ", "").split(",") if code]
    if not codes and record.fault_level != Level.MANUALLY_SEPARATE:
        raise RailwatchError(f"{place}: the record of {quoted(record.npu_name)} has no fault_code")
    stamps = record.fault_time_and_level_map or {}
    for code in codes:
        stamp = stamps.get(code, _Stamp(0, record.fault_level))
        yield DeviceCode(
            resource, record.npu_name, record.fault_type, code, stamp.fault_time, stamp.fault_level
        )
    # A merged record keeps nothing else of a separation by hand.
    if record.fault_level == Level.MANUALLY_SEPARATE and all(
        stamps.get(code, _Stamp(0, record.fault_level)).fault_level != record.fault_level for code in codes
    ):
        yield DeviceCode(resource, record.npu_name, record.fault_type, "", -1, record.fault_level)


def without(info: NodeInfo, hidden: set[DeviceCode]) -> NodeInfo:
    """A device that has lost a code leaves each list that its other codes do not keep it on."""
    codes = [code for code in info.codes if code not in hidden]
    lists = dict(info.lists)
    changed = {code.device for code in info.codes if code in hidden}
    for resource in info.resources:
        for suffix, types in _LISTS.items():
            if resource + suffix in lists and changed:
                kept = {
                    code.device for code in codes if code.fault_type in types and not is_benign(code.grade)
                }
                listed = members(lists[resource + suffix])
                lists[resource + suffix] = ",".join(
                    sorted(d for d in listed if d in kept or d not in changed)
                )
        lists[resource + _FAULTS] = json.dumps(_merged(code for code in codes if code.resource == resource))
    return NodeInfo(info.node, lists, codes)


def members(listed: str) -> list[str]:
    return re.findall(r"[^,\s]+", listed)


def unhealthy(info: NodeInfo) -> list[str]:
    listed = (
        device for key, text in info.lists.items() if key.endswith(tuple(_LISTS)) for device in members(text)
    )
    return sorted({*listed, *(code.device for code in info.codes if not is_benign(code.grade))})


def _merged(codes: Iterable[DeviceCode]) -> list[dict[str, Any]]:
    by_record: dict[tuple[str, str], list[DeviceCode]] = defaultdict(list)
    for code in sorted(set(codes), key=lambda code: (code.device, code.fault_type, code.level, code.code)):
        by_record[code.device, code.fault_type].append(code)
    records = []
    for (device, fault_type), own in by_record.items():
        worst = worst_level(code.grade for code in own)
        level = next(code.level for code in own if code.grade is worst)
        named = {
            code.code: {"fault_time": code.time_ms, "fault_level": code.level} for code in own if code.code
        }
        records.append(
            {"fault_type": fault_type, "npu_name": device, "fault_code": ",".join(named)}
            | dict.fromkeys(("large_model_fault_level", "fault_level", "fault_handling"), level)
            | {"fault_time_and_level_map": named}
        )
    return records


def document(infos: Iterable[NodeInfo]) -> dict[str, Any]:
    named = {CONFIG_MAP_PREFIX + info.node: info for info in infos}
    return {name: {"CmName": name, "DeviceList": info.lists} for name, info in named.items()}
