import pytest
from rich.color import EIGHT_BIT_PALETTE, Color, ColorSystem

from mltop.tui.theme import DARK_PALETTE, LIGHT_PALETTE


def on_256_colours(colour):
    return EIGHT_BIT_PALETTE[Color.parse(colour).downgrade(ColorSystem.EIGHT_BIT).number]


@pytest.mark.parametrize("palette", [DARK_PALETTE, LIGHT_PALETTE])
def test_256_colours_keep_every_curve_distinct(palette):
    colours = [*palette.series, *palette.faint, palette.background]
    assert len({on_256_colours(colour) for colour in colours}) == len(colours)
    for colour in colours:
        assert on_256_colours(colour) == pytest.approx(Color.parse(colour).triplet, abs=10)
