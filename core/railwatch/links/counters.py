"""Reads what `ibqueryerrors --switch` prints: error counters, or with --counters, data counters.

It prints nothing for a switch with no errors, and nothing for one that it could not query. Only its warnings
tell the two apart, and they name the switch by LID. The text is read a switch at a time, because one long
search would keep the event loop's thread waiting.
"""

import re
from collections.abc import Iterator

from railwatch.errors import RailwatchError
from railwatch.links.discovery import Discovery
from railwatch.links.sweep import DataTotals, SwitchPort

_SYSFS_NAMES = {
    b"SymbolErrorCounter": "symbol_error",
    b"LinkErrorRecoveryCounter": "link_error_recovery",
    b"LinkDownedCounter": "link_downed",
    b"PortRcvErrors": "port_rcv_errors",
    b"PortRcvRemotePhysicalErrors": "port_rcv_remote_physical_errors",
    b"PortRcvSwitchRelayErrors": "port_rcv_switch_relay_errors",
    b"PortXmitDiscards": "port_xmit_discards",
    b"PortXmitConstraintErrors": "port_xmit_constraint_errors",
    b"PortRcvConstraintErrors": "port_rcv_constraint_errors",
    b"LocalLinkIntegrityErrors": "local_link_integrity_errors",
    b"ExcessiveBufferOverrunErrors": "excessive_buffer_overrun_errors",
    b"VL15Dropped": "VL15_dropped",
    b"PortXmitWait": "port_xmit_wait",
}
_DATA_UNIT_BYTES = 4
# A data counter stops at its highest value. An old switch has only 32 bits, which fill in seconds.
_SATURATED = frozenset((2**32 - 1, 2**64 - 1))

_GUID = re.compile(rb"0x([0-9a-f]{1,16}) ")
# Port 0 is the switch's own management port, and `port ALL` is the sum of the others.
_ROW = rb" port ([1-9][0-9]{0,2}):"
_ERROR_ROW = re.compile(_ROW + rb"(.*)")
# A 64-bit counter is followed by a rounded form, as in [PortXmitWait == 58176 (56.812K)].
_COUNTER = re.compile(rb"\[(\w+) == ([0-9]{1,20})[ \]]")
_DATA_ROW = re.compile(
    _ROW + rb" \[PortXmitData == ([0-9]{1,20})[^\]]*\] \[PortRcvData == ([0-9]{1,20})[ \]]"
)
_WARNING = re.compile(rb"ibwarn: \[[0-9]+\] .*\n")
_FAILED_QUERY = re.compile(rb" query failed on .*, (?:Lid ([0-9]{1,5})|DR path)")
_FAILURE_COUNT = re.compile(rb"([0-9]{1,9}) PMA query failures")


def read_errors(
    output: bytes, warnings: bytes, discovery: Discovery
) -> tuple[dict[SwitchPort, dict[str, int]], set[int]]:
    """The counters that are not zero, and the switches that could not be read."""
    rows, unread = _checked(output, warnings, discovery)
    found = {}
    for guid, text in _switches(rows, b"Errors for ", discovery, unread):
        for port, row in _ERROR_ROW.findall(text):
            counters = _COUNTER.findall(row)
            totals = {_SYSFS_NAMES[name]: int(total) for name, total in counters if name in _SYSFS_NAMES}
            if totals:
                found[guid, int(port)] = totals
    return found, unread


def read_data(
    output: bytes, warnings: bytes, discovery: Discovery
) -> tuple[dict[SwitchPort, DataTotals], set[int]]:
    """Each port's totals, unless they are saturated, and the switches that could not be read."""
    rows, unread = _checked(output, warnings, discovery)
    found = {}
    for guid, text in _switches(rows, b"Data Counters for ", discovery, unread):
        for port, sent_text, received_text in _DATA_ROW.findall(text):
            sent = int(sent_text)
            received = int(received_text)
            if sent not in _SATURATED and received not in _SATURATED:
                found[guid, int(port)] = DataTotals(sent * _DATA_UNIT_BYTES, received * _DATA_UNIT_BYTES)
    return found, unread


def _checked(output: bytes, warnings: bytes, discovery: Discovery) -> tuple[bytes, set[int]]:
    """The output before its summary, and the switches that a query failed on."""
    if b"ibwarn: " in output:
        # A site's wrapper has joined the two streams. A warning then lands in the middle of a row.
        warnings += b"".join(_WARNING.findall(output))
        output = _WARNING.sub(b"", output)
    rows, has_summary, summary = output.rpartition(b"## Summary: ")
    if not has_summary:
        raise RailwatchError("the output of ibqueryerrors is truncated: it has no summary")
    failed_lids = [int(lid or 0) for lid in _FAILED_QUERY.findall(warnings)]
    count = _FAILURE_COUNT.search(summary)
    if count and int(count[1]) > len(failed_lids):
        raise RailwatchError(
            f"ibqueryerrors had {int(count[1]):,} failed queries, and did not name the switches"
        )
    # A switch that the subnet manager has not given a LID cannot be queried.
    failed = {0, *failed_lids}
    return rows, {guid for guid, lid in discovery.lids.items() if lid in failed}


def _switches(
    rows: bytes, heading: bytes, discovery: Discovery, unread: set[int]
) -> Iterator[tuple[int, bytes]]:
    """Each switch's GUID and rows."""
    for text in rows.split(heading)[1:]:
        if match := _GUID.match(text):
            printed = int(match[1], 16)
            guid = discovery.guid_of_port.get(printed, printed)
            if guid not in unread:
                yield guid, text.partition(b"\n")[2]
