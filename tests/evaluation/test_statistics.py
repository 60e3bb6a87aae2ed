"""Intervals, pass@k and the paired test, against published values and against counting."""

import math
import random
from fractions import Fraction
from itertools import combinations, product

import pytest

from sqlverdict.evaluation.intervals import (
    difference_interval,
    mean_interval,
    paired_p_value,
    pass_at_k,
    wilson,
)


@pytest.mark.parametrize(
    ("right", "tasks", "published"),
    # Newcombe (1998), "Two-sided confidence intervals for the single proportion".
    [(81, 263, (0.2553, 0.3662)), (15, 148, (0.0624, 0.1605)), (0, 20, (0, 0.1611))],
)
def test_wilsons_interval(right, tasks, published):
    assert wilson(right, tasks) == pytest.approx(published, abs=5e-5)
    assert mean_interval([1] * right + [0] * (tasks - right)) == pytest.approx(wilson(right, tasks))
    low, high = wilson(tasks - right, tasks)
    assert (1 - high, 1 - low) == pytest.approx(published, abs=5e-5)


def test_samples_that_agree_add_nothing_to_an_interval():
    assert mean_interval([1.0] * 30 + [0.0] * 70, 16) == pytest.approx(wilson(30, 100))
    assert mean_interval([1.0] * 5, 16) == pytest.approx(wilson(5, 5))
    assert mean_interval([0.5] * 100, 2) == pytest.approx(wilson(100, 200))


@pytest.mark.parametrize(("tasks", "shape"), [(10, 0.3), (10, 5.0), (60, 0.3), (60, 5.0)])
def test_the_interval_of_a_mean_of_samples_covers_the_truth(tasks, shape):
    draw, covered, trials = random.Random(0), 0, 300
    for _ in range(trials):
        chances = [draw.betavariate(shape, 3 * shape) for _ in range(tasks)]
        shares = [sum(draw.random() < chance for _ in range(4)) / 4 for chance in chances]
        low, high = mean_interval(shares, 4)
        covered += low <= 0.25 <= high
    assert 0.92 <= covered / trials < 0.995


def test_pass_at_k_is_the_share_of_subsets_with_a_right_sample():
    for right, k in product(range(7), range(1, 7)):
        subsets = list(combinations([True] * right + [False] * (6 - right), k))
        assert pass_at_k(6, right, k) == pytest.approx(sum(map(any, subsets)) / len(subsets))


def changes(fixed, broken, same=0):
    return [Fraction(1)] * fixed + [Fraction(-1)] * broken + [Fraction(0)] * same


@pytest.mark.parametrize(
    ("fixed", "broken", "p"),
    [(0, 0, 1), (4, 4, 1), (1, 0, 1), (6, 0, 2 / 64), (1, 9, 22 / 1024), (16, 6, 0.052479)],
)
def test_one_sample_a_task_gives_mcnemars_exact_test(fixed, broken, p):
    assert paired_p_value(changes(fixed, broken, 50)) == pytest.approx(p, rel=1e-4)


def test_many_changes_do_not_overflow():
    normal = math.erfc(99 / math.sqrt(2 * 5100))
    assert paired_p_value(changes(2600, 2500)) == pytest.approx(normal, abs=1e-3)


def test_shares_are_tested_by_counting_every_assignment_of_signs():
    differences = [Fraction(n, 12) for n in (12, 9, -3, 4, 6, -1, 8, 0)]
    sums = [
        abs(sum(sign * one for sign, one in zip(signs, differences, strict=True)))
        for signs in product((1, -1), repeat=len(differences))
    ]
    assert paired_p_value(differences) == sum(one >= sum(differences) for one in sums) / len(sums)


def test_the_approximation_takes_over_smoothly():
    draw = random.Random(1)
    differences = [Fraction(draw.choice((-7, -4, -1, 2, 5, 8)), 8) for _ in range(100)]
    more = [*differences, Fraction(1, 8), Fraction(-1, 8)]
    assert paired_p_value(more) == pytest.approx(paired_p_value(differences), abs=0.02)


def test_the_interval_of_a_difference():
    # 16.5 and 6.5 of 102: their difference, and 1.96 of its standard errors.
    assert difference_interval(changes(16, 6, 78)) == pytest.approx((0.0079, 0.1882), abs=1e-4)
    low, high = difference_interval(changes(0, 0, 20))
    assert low == -high < 0
