"""The dark and the light theme. Every colour is one of xterm's 256, so none shifts on a lesser terminal."""

from dataclasses import dataclass

from textual.theme import Theme

MARKERS = "*o+x#@%&"
"""What tells curves apart where colour cannot."""


@dataclass(frozen=True, kw_only=True)
class Palette:
    background: str
    surface: str
    panel: str
    text: str
    muted: str
    border: str
    good: str
    warning: str
    error: str
    series: tuple[str, ...]
    """After Okabe and Ito's colour-blind-safe set, with the most distinct pairs first."""
    faint: tuple[str, ...]
    """The same hues, for raw data behind a smoothed curve."""
    heat: tuple[str, ...]
    """From low to high, ordered by lightness as well as hue."""


DARK_PALETTE = Palette(
    background="#121212",
    surface="#1c1c1c",
    panel="#303030",
    text="#dadada",
    muted="#8a8a8a",
    border="#4e4e4e",
    good="#00d7af",
    warning="#ffaf00",
    error="#ff5f5f",
    series=("#5fafff", "#ffaf00", "#00d7af", "#ff87d7", "#ffff87", "#ff5f00", "#875fff", "#e4e4e4"),
    faint=("#005f87", "#875f00", "#005f5f", "#875f87", "#87875f", "#875f5f", "#5f5f87", "#626262"),
    heat=("#5f5f87", "#0087af", "#00afaf", "#5fd787", "#afd75f", "#ffff87"),
)
LIGHT_PALETTE = Palette(
    background="#ffffff",
    surface="#eeeeee",
    panel="#dadada",
    text="#262626",
    muted="#6c6c6c",
    border="#b2b2b2",
    good="#00875f",
    warning="#af5f00",
    error="#d70000",
    series=("#005fd7", "#d75f00", "#00875f", "#d75faf", "#878700", "#870000", "#5f00af", "#3a3a3a"),
    faint=("#afd7ff", "#ffd7af", "#afd7af", "#ffafd7", "#d7d787", "#d7afaf", "#d7afff", "#bcbcbc"),
    heat=("#d7d787", "#87d787", "#00afaf", "#0087af", "#005f87", "#00005f"),
)


def _theme(name: str, colours: Palette, *, dark: bool) -> Theme:
    return Theme(
        name=name,
        dark=dark,
        primary=colours.series[0],
        secondary=colours.series[2],
        accent=colours.series[1],
        foreground=colours.text,
        background=colours.background,
        surface=colours.surface,
        panel=colours.panel,
        success=colours.good,
        warning=colours.warning,
        error=colours.error,
        variables={
            "border": colours.series[0],
            "border-blurred": colours.border,
            "text-muted": colours.muted,
            "footer-key-foreground": colours.series[0],
            "scrollbar": colours.border,
            "scrollbar-background": colours.background,
        },
    )


DARK = _theme("mltop-dark", DARK_PALETTE, dark=True)
LIGHT = _theme("mltop-light", LIGHT_PALETTE, dark=False)
THEMES = (DARK, LIGHT)


def palette(theme: Theme) -> Palette:
    """The chart colours that suit any theme, ours or one of Textual's."""
    return DARK_PALETTE if theme.dark else LIGHT_PALETTE
