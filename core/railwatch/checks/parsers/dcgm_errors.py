"""What each of DCGM's errors is evidence of.

The numbers are those of dcgmlib/dcgm_errors.h, and each error's severity and category are in
dcgmlib/src/dcgm_errors.c. The category decides whether the hardware is at fault. The severity does not: DCGM
asks for a reset when it finds a graphics process, and only for monitoring when a GPU fails on temperature.
"""

import re
from typing import Any, NamedTuple

from railwatch.v1.probe_pb2 import Diagnosis


class Grade(NamedTuple):
    """As in a `Diagnosis`."""

    status: str
    hardware_failed: bool = False


WARNED = Grade("warned")
SETUP = Grade("setup")
# An older leader reads only the status, and must not begin to drain for these.
_FAILED_WITH_WARNING = Grade("warned", hardware_failed=True)
_FAILED = Grade("failed", hardware_failed=True)
_ISOLATE = Grade("isolate", hardware_failed=True)
LEAST_SEVERE_FIRST = (WARNED, SETUP, _FAILED_WITH_WARNING, _FAILED, _ISOLATE)

_BY_SEVERITY = {
    1: _FAILED_WITH_WARNING,  # MONITOR
    2: _ISOLATE,  # ISOLATE
    5: _FAILED_WITH_WARNING,  # CONFIG
    6: _ISOLATE,  # RESET
}
# PERF_THRESHOLD and PERF_VIOLATION, SOFTWARE_XID, and HARDWARE_THERMAL to HARDWARE_OTHER.
_HARDWARE_CATEGORIES = (1, 2, 5, *range(9, 16))
# The errors whose category misleads.
_BY_ERROR = {
    5: WARNED,  # VOLATILE_SBE_DETECTED: they were corrected
    11: SETUP,  # POWER_UNREADABLE
    16: WARNED,  # NVSWITCH_NON_FATAL_ERROR
    55: SETUP,  # ECC_DISABLED
    60: SETUP,  # ECC_UNSUPPORTED
    61: SETUP,  # ECC_PENDING
    72: SETUP,  # ENFORCED_POWER_LIMIT
    75: SETUP,  # NO_MEMORY_CLOCKS
    76: SETUP,  # NO_GRAPHICS_CLOCKS
    95: _ISOLATE,  # EUD_TEST_FAILED: the vendor's own test of the hardware
    101: _FAILED_WITH_WARNING,  # XID_ERROR
    123: SETUP,  # FABRIC_PROBE_STATE: as when the fabric manager is stopped
    129: SETUP,  # NCCL_ERROR: any exit status of nccl-tests but 0
    131: WARNED,  # CONTAINED_ERROR: DCGM asks only to restart the application
}
# Release 3.2 numbers its errors, and has no categories. These are in no hardware category in later releases.
_SOFTWARE_ERRORS = frozenset(
    (1, 2, *range(18, 30), 32, 37, 44, 47, 48, 49, 51, 53, 54, 56, 59, *range(64, 70), 73, 74, 77, 78, 82)
).union(range(89, 95), (96, 97))
# Of the deployment tests, the ones that are about the hardware.
_HARDWARE_TESTS = re.compile(r"page retirement|row remap|inforom", re.IGNORECASE)
# DCGM's messages for its own troubles and for the node's software, for errors that come with no category.
_SOFTWARE_MESSAGES = re.compile(
    r"internal error during the test|Unable to generate / collect stat|Error using (DCGM|CUDA) API"
    r"|Error calling NVML API|API call \S+ failed|Could not connect to the host engine|Could not query field"
    r"|Unable to (add field watches|get field information)|is not supported by this API|aborted early"
    r"|Couldn't allocate at least|Cannot allocate \d+ bytes|Cannot get pointer to|graphics contexts open"
    r"|Bad parameter to|IMEX \S+ status|Detected NCCL error|Enforced power limit|Cannot open library"
)


def grade(error: dict[str, Any], is_fail: bool, deployment_test: str) -> Grade:
    """`is_fail` is DCGM's own result. `deployment_test` is the test's name, if it is one of those."""
    if not is_fail:
        return WARNED
    number = error.get("error_id", 0)
    category = error.get("error_category")
    severity = error.get("error_severity", 0)
    text = message_of(error)
    if category is None:
        # Releases before 3.3 have neither categories nor severities.
        is_hardware = number not in _SOFTWARE_ERRORS and not _SOFTWARE_MESSAGES.search(text)
    else:
        is_hardware = category in _HARDWARE_CATEGORIES
    found = _BY_SEVERITY.get(severity, _FAILED) if is_hardware else SETUP
    if found is _FAILED and deployment_test and not _HARDWARE_TESTS.search(f"{deployment_test} {text}"):
        found = SETUP if category is None else _FAILED_WITH_WARNING
    exception = _BY_ERROR.get(number, found)
    # With no category, an error's number only ever excuses the hardware.
    return found if category is None and exception.hardware_failed else exception


def message_of(error: dict[str, Any]) -> str:
    return str(error.get("warning") or error.get("warnings") or "")


def hardware_failed(diagnosis: Diagnosis) -> bool:
    """An older agent grades by severity, and only DCGM's messages show where that is wrong."""
    if diagnosis.HasField("hardware_failed"):
        return diagnosis.hardware_failed
    is_software = all(map(_SOFTWARE_MESSAGES.search, diagnosis.text.split("; ")))
    return diagnosis.status in (_FAILED.status, _ISOLATE.status) and not is_software
