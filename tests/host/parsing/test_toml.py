import tomllib

import pytest

from ethotag.host.parsing.toml import format_toml_line


@pytest.mark.parametrize(
    "text", ["", "bare", 'a "b".c\\', "Kühe", "".join(map(chr, range(160)))], ids=range(5)
)
def test_format_toml_line_round_trips(text):
    for value in (text, [text], [text] * 3, 1.5):
        assert tomllib.loads(format_toml_line(text, value)) == {text: value}
