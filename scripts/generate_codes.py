"""Write docs/codes.md from the rule tables. With --check, fail if the committed page has drifted."""

import sys
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from railwatch.devices import catalogue
from railwatch.devices.ascend import rules as ascend_rules
from railwatch.devices.ascend.levels import GRADES, Levels
from railwatch.devices.nvidia import sxids, xid_table
from railwatch.faults import fleet_rules as cluster_rules
from railwatch.faults.rules import Rule, span

PAGE = Path(__file__).resolve().parent.parent / "docs/codes.md"


def table(heading: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [list(heading), *map(list, rows)]
    lines.insert(1, ["---"] * len(lines[0]))
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def rules_table(rules: Iterable[Rule]) -> str:
    def row(rule: Rule) -> tuple[str, ...]:
        window = (
            f"{rule.limit:,g} within {span(rule.window_s)}"
            if rule.limit
            else f"it must last {span(rule.window_s)}"
        )
        notes = "; ".join(filter(None, (rule.when, window if rule.window_s else "")))
        meaning = rule.summary + (f" ({notes})" if notes else "")
        return f"`{rule.code}`", meaning, rule.severity, f"`{rule.action}`", rule.next_step, rule.clears

    return table(("Code", "Meaning", "Severity", "Action", "Next step", "Clears"), map(row, rules))


def numbered(rule: Rule, prefix: str, numbers: Iterable[int], meaning: str) -> Rule:
    # Each in full, so that a search for a code finds it.
    code = "`, `".join(f"{prefix}{number}" for number in numbers)
    return replace(rule, code=code, summary=meaning)


def page() -> str:
    xids = [
        numbered(xid_table.class_rule("", xid_class, meaning), "xid-", numbers, meaning)
        for numbers, xid_class, meaning in sorted(xid_table.ROWS, key=lambda row: row[0])
    ]
    xids.append(xid_table.class_rule("xid-N", xid_table.WATCH, "any other number, shown as it is"))
    switches = [numbered(sxids.sxid_rule("N", *row[1:]), "sxid-", row[0], row[2]) for row in sxids.ROWS]
    switches += [
        replace(sxids.sxid_rule("N", *row), summary=f"any other number, if the line says it is a {row[1]}")
        for row in sxids.BY_WORD.values()
    ]
    known = [ascend_rules.code_rule(code, Levels(), "", 0, []) for code in ascend_rules.CODES]
    levels = (
        (f"`{level}`", severity, f"`{action}`", step) for level, (severity, action, step) in GRADES.items()
    )
    sections = {
        "Xids": rules_table(xids),
        "SXids": rules_table(switches),
        "Ascend's codes": rules_table(replace(rule, when=f"`{rule.vendor_level}`") for rule in known),
        "MindCluster's levels": table(("Level", "Severity", "Action", "Next step"), levels),
        **{title: rules_table(rules) for title, rules in catalogue.NAMED.items()},
        "The monitor's findings": rules_table(cluster_rules.ALL),
    }
    opening = (
        "# Fault codes\n\n`make codes` writes this page from the rule tables. [Faults](faults.md) says how a "
        "line's text, a burst,\na repeat or a site's config can change a grade.\n"
    )
    return opening + "".join(f"\n## {title}\n\n{text}" for title, text in sections.items())


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(page())
    elif PAGE.read_text() != page():
        sys.exit("docs/codes.md differs from the rule tables: run `make codes`")
