import math
import random

import numpy as np
import pytest

from framework.measure.measurements import Stats
from framework.teaching.derivations import Derivation

NAN, INF = math.nan, math.inf
MATRIX = [[1, 2], [3, 4]]
LARGE = [0.5] * 8 + [7.0]


def verdict(guess, result):
    array = np.array(result, dtype=float)
    stats = Stats(array.shape, 1.0, array.min(), array.max(), tuple(array.ravel()[:8].tolist()))
    derivation = Derivation("g", "", result=stats)
    return derivation.objection(guess) or derivation.accepts(guess)


@pytest.mark.parametrize(
    ("result", "guesses"),
    [
        (8, ["8", "4*2", "6+2", "2×4", "2 · 4", "2^3", "2**3", "2³", "16÷2", "10 -2", "(1+3)*2", "[8]", "08", "8.1"]),
        (-0.25, ["−1/4", "-.25", "-2.5E-1", "-2^-2", "1 × (-0.25)", "-1 / (2 × sqrt(4))"]),
        ([1, 2], ["[1, 2]", "1 2", "1,2", "(1, 2)", "[1 2]", "2/2 1+1", "[2, 4] / 2", "[1, 1] × [1, 2]", "3 - 2 2"]),
        ([1 / 3, -2], ["0.33, -2", "[.333 −2e0]", "1/3 -2"]),
        (MATRIX, ["[[1, 2], [3, 4]]", "[[1 2] [3 4]]", "1 2 3 4"]),
        ([0.5, 0.5], ["0.5", "1/2"]),
        ([0.125, NAN], ["1/8, NaN", "[0.125, 0/0]", "[0.5, 0] / (2 × [2, nan])"]),
        (INF, ["∞", "inf", "1/0", "9^9^9"]),
        ([1, 1e-9], ["1, 0"]),
        (LARGE, ["[0.5, 0.5, 0.5, …]", ".5 .5 .5 .5 ..."]),
    ],
)
def test_right_predictions(result, guesses):
    assert {guess: verdict(guess, result) for guess in guesses} == dict.fromkeys(guesses, True)


@pytest.mark.parametrize(
    ("result", "guesses"),
    [
        (2, ["2 × 3", "2+2", "2^2", "-2", "2.1", "nan", "1/0", "", "(-8)^0.5"]),
        ([1, 2], ["2 1", "1", "[1, nan]"]),
        (MATRIX, ["[[1, 3], [2, 4]]"]),
        (NAN, ["0", "inf"]),
        (INF, ["-inf", "1e30"]),
        (1e-13, ["0", "5e-13"]),
        (LARGE, ["0.5", "0.5 0.5 7"]),
    ],
)
def test_wrong_predictions(result, guesses):
    assert {guess: verdict(guess, result) for guess in guesses} == dict.fromkeys(guesses, False)


@pytest.mark.parametrize(
    ("guess", "result", "objection"),
    [
        *((guess, 2, "is not a number") for guess in ("2w", "w", "two", "2?", "2%", "0x2", "2j", "True", "exit(2)")),
        *((guess, 2, "Write a number") for guess in ("2+", "[]", "(2", "sqrt", "sqrt(4, 4)", "*2", "4//2", "2\0")),
        *((guess, 2, "operator is missing") for guess in ("2(1)", "2e", "1.2.3", "[2][0]")),
        ("1 2", 2, "one number, and you gave 2"),
        ("0,5", 0.5, "one number, and you gave 2"),
        ("1 2 3", [1, 2], "shape [2], and you gave 3 numbers"),
        ("1 2", MATRIX, "Give 4 numbers"),
        ("[[1, 2]]", [[1], [2]], "you gave shape [1, 2]"),
        ("[[1, 2], [3]]", MATRIX, "lengths differ"),
        (".5 " * 9, LARGE, "first 3 to 8"),
        ("1+" * 200 + "1", 2, "at most 300"),
        ("(" * 299, 2, "Write a number"),
    ],
)
def test_anything_else_is_asked_for_again_in_words_that_do_not_depend_on_the_values(guess, result, objection):
    assert objection in verdict(guess, result)
    assert verdict(guess, result) == verdict(guess, np.array(result) + 1)


def test_no_text_raises():
    rng, pieces = random.Random(0), [*"0129.e+-*/^()[],  ×²…", "nan", "sqrt(", "**"]
    guesses = ["".join(rng.choices(pieces, k=rng.randint(1, 9))) for _ in range(3000)]
    guesses += ["-" * 299 + "1", "[" * 149 + "1" + "]" * 149, "2^" * 149 + "2"]
    assert {type(verdict(guess, [1, 2])) for guess in guesses} == {bool, str}
