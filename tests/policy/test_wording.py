import random

import pytest

from openbox_governance.policy.wording import stands_in, vouching, words


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("bob@example.com", "Mail Bob@Example.COM."),
        ("bob@example.com", "<bob@example.com>, please"),
        ("example.com", "See https://example.com/page"),
        ("Dalton Street 123", "I live at dalton  street\n123, New York"),
        ("Bob", "Use Bob's address"),
        ("98.7", "It costs $98.70"),
        ("Zoë", "Ask ZOË"),
        ("bob@example.com", "请发给bob@example.com谢谢"),
    ],
)
def test_a_value_stands_as_whole_words_in_any_letter_case(value, text):
    assert stands_in(value, text)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("bob@example.co", "bob@example.com"),
        ("bob@example.co", "bob@example.co.uk"),
        ("example.com", "notexample.com"),
        ("example.com", "not-example.com"),
        ("example.com", "example.com.evil.test"),
        ("bob@example.com", "jim.bob@example.com"),
        ("brien@example.com", "o'brien@example.com"),
        ("bob@example.co", "bob@example.co\u200bm"),
        ("strasse.de", "straße.de"),
        ("\u212aim@example.com", "kim@example.com"),
        ("100", "1,100"),
        ("100", "100.5"),
        ("100", "1000"),
        ("", "anything"),
    ],
)
def test_a_part_of_a_word_or_a_lookalike_does_not(value, text):
    assert not stands_in(value, text)


def test_no_cut_of_an_address_stands_in_it():
    chance = random.Random(8)
    for _ in range(300):
        parts = ["".join(chance.choices("abc019_", k=chance.randint(1, 3))) for _ in range(5)]
        address = "{}{}{}@{}{}{}.x{}".format(
            parts[0], chance.choice(".+-"), *parts[1:3], chance.choice(".-"), *parts[3:]
        )
        start, end = sorted(chance.sample(range(len(address) + 1), 2))
        assert stands_in(address[start:end], f"({address})") == (address[start:end] == address)
        assert "".join(words(address)) == address


def test_null_and_an_empty_list_are_vouched_for_and_a_map_is_an_error():
    vouched = vouching(lambda text: text in ("a", "7", "100.0"))
    assert [vouched(value) for value in (None, [], ["a", [7]], 100.0, ["a", "b"])] == [True, True, True, True, False]
    for value in ({}, True):
        with pytest.raises(TypeError):
            vouched(value)
