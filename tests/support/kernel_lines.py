"""Kernel messages that carry a user's text, and the forms in which tools save them."""

import itertools
import re

from railwatch.devices.kernel_log import parse_record, read_saved

_CRASH = "ip 00007f7c7ac69996 sp 00007f7c12fd7c30 error 4"
# As Linux 6.12 prints them. `name` is a process's 15 bytes, and `file` a file's 255.
WITH_USER_TEXT = {
    "arch/x86/mm/fault.c": (
        f"{{name}}[77]: segfault at 0 {_CRASH} in {{file}}[1139,4000+1000] likely on CPU 3 (core 1, socket 0)"
    ),
    "arch/x86/kernel/traps.c": "traps: {name}[77] trap int3 ip:401139 sp:7ffc error:0 in {file}[401000+1000]",
    "arch/x86/kernel/cet.c": "{name}[77] control protection ip:4 sp:7 ssp:7 error:1 in {file}[4+1]",
    "arch/arm64/kernel/traps.c": "{name}[77]: unhandled exception: DABT (lower EL), ESR 0x92 in {file}[4+1]",
    # When another CPU logs in between, the end of those messages is a record of its own.
    "mm/memory.c": " in {file}[1139,401000+1000]",
    "kernel/signal.c, fatal": "{file}: {name}: potentially unexpected fatal signal 11.",
    "kernel/signal.c, dropped": "{name}/77: reached RLIMIT_SIGPENDING, dropped signal 34",
    "mm/oom_kill.c, invoked": "{name} invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0",
    "mm/oom_kill.c, killed": "Out of memory: Killed process 77 ({name}) total-vm:9kB, anon-rss:9kB",
    "mm/oom_kill.c, tasks": "[     77]  1000    77     2275      224    57344        0             0 {name}",
    "mm/page_alloc.c": "{name}: page allocation failure: order:4, mode:0xcc0(GFP_KERNEL), nodemask=(null)",
    "mm/mremap.c": "{name} (77): attempted to duplicate a private mapping with mremap.",
    "fs/locks.c": "{name}(77): Attempt to set a LOCK_MAND lock via flock(2).",
    "fs/exec.c": "process '{file}' started with executable stack",
    "fs/fs_context.c": "tmpfs: Unknown parameter '{file}'",
    "kernel/hung_task.c": "INFO: task {name}:77 blocked for more than 120 seconds.",
    "lib/dump_stack.c": "CPU: 3 UID: 1000 PID: 77 Comm: {name} Not tainted 6.12.0 #1",
    "kernel/audit.c": "audit: type=1107 audit(1739509422.123:9): pid=5 uid=0 msg='path=\"{file}\"'",
}


def saved_message(line):
    (saved,) = read_saved([line])
    return saved.message


def _escaped(message):
    return re.sub(rb"[^ -~]|\\", lambda byte: b"\\x%02x" % byte[0][0], message.encode()).decode()


def _indented(prefix):
    return lambda message, at: prefix.format(at) + message.replace("\n", "\n" + " " * len(prefix.format(at)))


def _prefixed(prefix):
    return lambda message, at: "\n".join(prefix.format(at) + line for line in message.split("\n"))


# Each writes a message, given the microsecond at which it was logged.
SAVED_FORMS = {
    "cat /dev/kmsg": lambda message, at: f"4,{at},{at},-;{_escaped(message)}",
    "dmesg": _indented("[  812.{:06}] "),
    "dmesg -T": _indented("[Sun Feb 23 16:24:18 2025] "),
    "dmesg -x --time-format iso": _indented("kern  :info  : 2025-01-21T04:41:44,{:06}+00:00 "),
    "journalctl -k": _indented("Feb 14 05:03:42 node-a kernel: "),
    "journalctl -k -o verbose": _indented("    MESSAGE="),
    "dmesg -S": _prefixed("[  812.{:06}] "),
    "rsyslog's imklog": _prefixed("Feb 14 05:03:42 node-a kernel: [  812.{:06}] "),
    "rsyslog's imjournal": lambda message, _: (
        "Feb 14 05:03:42 node-a kernel: " + message.replace("\n", "#012")
    ),
}


def as_read(form, messages):
    """What the rules are given of these messages: from /dev/kmsg itself if `form` is "live"."""
    if form == "live":
        return [parse_record(f"4,1,1,-;{_escaped(message)}\n").text for message in messages]
    text = "\n".join(map(SAVED_FORMS[form], messages, itertools.count(1)))
    return [saved.message for saved in read_saved(text.split("\n"))]
