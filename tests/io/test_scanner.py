import struct

import numpy as np
import pytest

from pgmfast._kernels.number_text import format_rows
from pgmfast._kernels.scanner import Scanner, TextError


def test_numbers_are_rounded_as_python_rounds_them():
    rng = np.random.default_rng(0)
    texts = ["0", "-0.0", ".5", "5.", "+1", "1e400", "1e-400", "5e-324", "9007199254740993", "0" * 30 + "1"]
    texts += [
        "18446744073709551616",
        "0." + "0" * 25 + "17",
        "1" + "0" * 64 + "e-64",
        "1e-99999999999999999999",
    ]
    for _ in range(20000):
        digits = "".join(map(str, rng.integers(10, size=rng.integers(1, 23))))
        point = rng.integers(len(digits) + 1)
        texts.append(f"{digits[:point]}.{digits[point:]}" + rng.choice(["", f"E{rng.integers(-30, 9):+}"]))
    texts += [f"{2**53 + odd}.{'0' * zeros}" for odd in (1, 3) for zeros in (1, 2, 3)]  # exact ties
    assert Scanner(" ".join(texts)).numbers()["value"].tolist() == [float(text) for text in texts]


def test_numbers_keep_their_lines_and_printed_places():
    cells = Scanner("0.50, 1 // note\r\n2.5e-3 /* two\nlines */ 1e2\r7", ",", "//").numbers()
    assert cells["places"].tolist() == [2, 0, 4, -2, 0]
    assert cells["line"].tolist() == [1, 1, 2, 3, 4]


@pytest.mark.parametrize("text", ["1e", "1.2.3", "0x10", "nan", "1_000", "-", ".", "5%"])
def test_a_word_that_only_starts_like_a_number_is_not_one(text):
    scanner = Scanner(text)
    assert len(scanner.numbers()) == 0
    assert scanner.peek() == text


def test_written_numbers_are_short_and_read_back_exactly():
    rng = np.random.default_rng(1)
    any_bits = np.abs(struct.unpack("500d", rng.bytes(4000)))
    values = np.concatenate([rng.random(500), rng.random(500).round(15), any_bits[np.isfinite(any_bits)]])
    edges = np.concatenate([10.0 ** -np.arange(12), 2.0 ** -np.arange(36)])
    values = np.concatenate(
        [values, rng.random(20000) ** 8, edges, np.nextafter(edges, 0), np.nextafter(edges, 2)]
    )
    assert [float(text) for text in format_rows(values, 1, "")] == values.tolist()
    assert format_rows(np.array([0, 1, 0.1, 0.25]), 2, ", ") == ["0.0, 1.0", "0.1, 0.25"]


@pytest.mark.parametrize(
    ("text", "count", "labels"),
    [
        ("a b", 2, ["a", "b"]),
        ("a\u00a0°b", 2, ["a", "°b"]),
        ("a b", 1, ["a b"]),
        ("very low, high", 2, ["very low", "high"]),
        ("a, b c", 3, ["a", "b", "c"]),
        ('"a,b" "c \\"d\\""', -1, ["a,b", 'c "d"']),
        ("Asy/Patch, >=7.5// comment", -1, ["Asy/Patch", ">=7.5"]),
    ],
)
def test_lists_of_labels(text, count, labels):
    assert Scanner(text, ",", "//").labels(count) == labels


@pytest.mark.parametrize("text", ['a "b', "a /* b", "a \0", 'a "b\\'])
def test_unfinished_tokens_are_errors(text):
    with pytest.raises(TextError):
        Scanner(text, ",", "//").labels()
