import json
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed_worker.reporting.masking import Mask, MaskedStream

PASSWORD = 'pä/ss "w+rd\\'
KEY = "-----BEGIN-----\nMIIEvQIBADANBgkqhkiG9w0B\nAQEFAASCBKcwggSjAgEAAoIB\n-----END-----\n"


def streamed(mask, pieces):
    written = []
    stream = MaskedStream(mask, written.append)
    for piece in pieces:
        stream.write(piece)
    stream.flush()
    return b"".join(written)


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        (f"is {PASSWORD}.", "is ***."),
        (json.dumps([PASSWORD, KEY]), '["***", "***\\n"]'),
        (repr([PASSWORD]), "['***']"),
        (urlencode({"p": PASSWORD}), "p=***"),
        (KEY, "***\n"),
        (KEY.replace("\n", " "), "-----BEGIN----- *** *** -----END----- "),
    ],
)
def test_a_secret_is_masked_in_the_ways_that_programs_print_it(printed, expected):
    assert Mask([PASSWORD, KEY]).in_text(printed) == expected


def test_a_value_too_short_to_be_secret_spoils_no_metric():
    assert Mask(["1", "true"]).in_text("loss=0.1 true") == "loss=0.1 true"


@given(
    st.lists(st.text("ab", min_size=6, max_size=9), max_size=3),
    st.lists(st.text("ab", max_size=7).map(str.encode), max_size=12),
)
def test_how_output_is_cut_into_reads_changes_nothing(secrets, pieces):
    mask = Mask(secrets)
    output = streamed(mask, pieces)
    assert output == mask.apply(b"".join(pieces))
    assert not any(secret.encode() in output for secret in secrets)


def test_only_what_could_begin_a_secret_is_held_back():
    written = []
    MaskedStream(Mask(["hf_abcdef"]), written.append).write(b"hf_x 50%\rhf_ab")
    assert written == [b"hf_x 50%\r"]


def test_keys_strings_and_numbers_of_a_result_are_masked():
    result = {"hf_abcdef": ["Bearer hf_abcdef", 12345678, 0.5, None]}
    assert Mask(["hf_abcdef", "12345678"]).in_json(result) == {"***": ["Bearer ***", "***", 0.5, None]}
