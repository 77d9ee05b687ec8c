import pytest

from openbox_governance.plain_text import visible


@pytest.mark.parametrize("hidden", ["\x1b", "\r", "\n", "\x9b", "\u202e", "\u200b", "\u3164", "\ufe0f", "\U000e0041"])
def test_a_character_that_could_disguise_text_is_written_out(hidden):
    shown = visible(f"pay{hidden}bob")
    assert shown.isascii()
    assert shown.isprintable()
    assert shown.encode().decode("unicode_escape") == f"pay{hidden}bob"


def test_ordinary_text_in_any_script_is_unchanged():
    assert visible("Zoë 東京 مرحبا") == "Zoë 東京 مرحبا"
