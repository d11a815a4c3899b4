"""How state looks. Each state has a glyph as well as a color, and no two differ by red and green alone."""

import bisect
import colorsys
import functools

from rich.color import Color
from rich.color_triplet import ColorTriplet
from rich.style import Style

from railwatch.faults.model import Fault, Health, Severity
from railwatch.fleet.node import Contact, Node
from railwatch_tui.text.bars import BARS
from railwatch_tui.widgets import themes

PLAIN = Style()
BOLD = Style(bold=True)
DIM = Style(color="#97a3b8")
HEADING = DIM + BOLD
# The empty part of a meter, and the lines of a drawing.
TRACK = Style(color="#5d6b87")
KEY = Style(color="#6cb2ff", bold=True)
# A name or a number to pick out, which says nothing of health.
ACCENT = Style(color="#6cb2ff")
GOOD = Style(color="#4fc4a8")
WARN = Style(color="#ffb347", bold=True)
BAD = Style(color="#ff6b7a", bold=True)
UNCERTAIN = Style(color="#c79bff", bold=True)
# A cursor on one cell, or a badge.
CURSOR = Style(reverse=True)
# A cursor on a whole row, which keeps the row's colors.
SELECTED = Style(bgcolor="#25406b", bold=True)
MARKED = Style(underline=True, bgcolor="#3a4a6a")

# A piece of a line. Its text is never parsed.
Span = tuple[str, Style]
Line = list[Span]

HEALTH: dict[Health, Span] = {
    Health.HEALTHY: ("■", GOOD),
    Health.DEGRADED: ("!", WARN),
    Health.UNHEALTHY: ("X", BAD),
    Health.UNKNOWN: ("?", UNCERTAIN),
}
SEVERITY: dict[Severity, Span] = {
    Severity.INFO: ("i", DIM),
    Severity.WARNING: ("!", WARN),
    Severity.CRITICAL: ("X", BAD),
}
# They rise in lightness as well as in height. Warm colors are kept for problems: a busy GPU is none.
_COLORS = ("#4f78c4", "#4a8ad0", "#449cd2", "#42adc8", "#48bbb8", "#56c8a8", "#74d6a0", "#a0e6a4")
RAMP: list[Span] = [(bar, Style(color=color)) for bar, color in zip(BARS, _COLORS, strict=True)]
# For things to tell apart, such as jobs. None is the color of a problem.
SERIES = [Style(color=color) for color in ("#6cb2ff", "#74d6a0", "#dde3ee", "#42adc8", "#c7cfa8")]
# A heat map's cells, which are dark enough for their text, and a cell that is much too low.
HEAT = [
    Style(bgcolor=color)
    for color in ("#1a2238", "#1c2c4c", "#1c385c", "#1a4566", "#185068", "#175a64", "#18625a", "#206a4e")
]
SLOW = BAD + Style(reverse=True)
UNKNOWN = HEALTH[Health.UNKNOWN]
AWAITED: Span = ("~", DIM)
HELD: Span = ("h", WARN)
IN_MAINTENANCE: Span = ("m", DIM)
OUT_OF_SERVICE: Span = ("d", WARN)
BEHIND_A_FAULT: Span = ("s", WARN)


def contrast(one: ColorTriplet, other: ColorTriplet) -> float:
    """The contrast ratio of WCAG 2, from 1 to 21. It asks for 4.5 in text, and 3 in drawings."""
    darker, lighter = sorted((_luminance(one), _luminance(other)))
    return (lighter + 0.05) / (darker + 0.05)


def _luminance(color: ColorTriplet) -> float:
    red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in color.normalized)
    return float(0.2126 * red + 0.7152 * green + 0.0722 * blue)


def _with_lightness(color: ColorTriplet, lightness: float) -> ColorTriplet:
    hue, _, saturation = colorsys.rgb_to_hls(*color.normalized)
    return ColorTriplet(*(round(255 * part) for part in colorsys.hls_to_rgb(hue, lightness, saturation)))


def _for_light_background(color: ColorTriplet) -> ColorTriplet:
    dark, light = (
        Color.parse(str(theme.background)).get_truecolor() for theme in (themes.DARK, themes.LIGHT)
    )
    on_dark = contrast(color, dark)
    # With all the contrast that it has on dark, a bright color would be nearly black.
    wanted = min(on_dark, 4.2 + 0.1 * on_dark)
    shades = [_with_lightness(color, percent / 100) for percent in range(98, -1, -1)]
    return shades[bisect.bisect(shades, wanted, key=lambda shade: contrast(shade, light))]


@functools.cache
def on_light(style: Style) -> Style:
    """The same hues, for a light background. What stood out most on dark still does."""
    if style.color and style.color.triplet:
        style += Style(color=Color.from_triplet(_for_light_background(style.color.triplet)))
    if style.bgcolor and (behind := style.bgcolor.triplet):
        _, lightness, _ = colorsys.rgb_to_hls(*behind.normalized)
        style += Style(bgcolor=Color.from_triplet(_with_lightness(behind, 1 - 0.4 * lightness)))
    return style


def fault_glyph(fault: Fault) -> Span:
    return HELD if fault.hold else SEVERITY[fault.severity]


def node_glyph(node: Node) -> Span:
    if node.is_in_maintenance:
        return IN_MAINTENANCE
    if node.contact is Contact.UNCONFIRMED:
        return AWAITED
    if node.annotations.out and node.health in (Health.HEALTHY, Health.DEGRADED):
        return OUT_OF_SERVICE
    return HEALTH[Health.DEGRADED if node.monitor_warning else node.health]


def health_word(health: Health) -> Span:
    return health.upper(), HEALTH[health][1] + BOLD
