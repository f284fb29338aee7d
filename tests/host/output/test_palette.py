from hypothesis import given
from hypothesis import strategies as st

from ethotag.host.output.palette import UNKNOWN_COLOUR, assign_class_colours

NAMES = st.text("abc", min_size=1, max_size=4) | st.sampled_from(["eating", "grazing", "lying", "resting"])


@given(st.lists(NAMES, unique=True, max_size=40))
def test_assign_class_colours_any_order_gives_same_distinct_colours(names):
    colours = assign_class_colours(names)
    assert colours == assign_class_colours(reversed(names))
    assert len(set(colours.values()) - {UNKNOWN_COLOUR}) == len(names)
