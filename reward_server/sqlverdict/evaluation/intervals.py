"""The statistics of an accuracy: 95% intervals, pass@k and a paired test.

The task is always the unit. Samples of one task are not independent, so more of them do not
stand in for more tasks.
"""

import math
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from statistics import NormalDist, fmean, pvariance

Interval = tuple[float, float]

_Z = NormalDist().inv_cdf(0.975)
#: Up to this many changed tasks, every assignment of signs is counted.
_MOST_EXACT = 100


def wilson(successes: float, n: float) -> Interval:
    """Wilson's score interval, which holds near 0 and 1 and for few tasks."""
    middle = (successes + _Z**2 / 2) / (n + _Z**2)
    half = _Z * math.sqrt(max(successes * (n - successes), 0) / n + _Z**2 / 4) / (n + _Z**2)
    return (middle - half if successes > 0 else 0.0, middle + half if successes < n else 1.0)


def mean_interval(shares: Sequence[float], samples: int = 1) -> Interval:
    """For the mean of each task's share of right samples: Wilson's, at the effective sample size.

    That size lies between the number of tasks, where a task's samples all agree, and that of all
    samples, where they are independent.
    """
    mean, tasks = fmean(shares), len(shares)
    # One more task of the greatest spread, since a few tasks can look alike by chance.
    spread = (pvariance(shares, mean) * tasks + mean * (1 - mean)) / (tasks + 1)
    size = tasks * (min(max(mean * (1 - mean) / spread, 1), samples) if spread else 1)
    return wilson(mean * size, size)


def pass_at_k(samples: int, right: int, k: int) -> float:
    """The chance that k of the samples hold a right one: Chen et al.'s unbiased estimator."""
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)


def difference_interval(differences: Sequence[Fraction]) -> Interval:
    """For their mean. Agresti and Min's half a task in each cell keeps it from being empty."""
    n = len(differences) + 2
    mean = float(sum(differences)) / n
    variance = (float(sum(one * one for one in differences)) + 1) / n - mean**2
    half = _Z * math.sqrt(variance / n)
    return max(mean - half, -1.0), min(mean + half, 1.0)


def paired_p_value(differences: Sequence[Fraction]) -> float:
    """Two-sided: the chance of so large a sum, if each difference were as likely to be negative.

    With one sample a task, this is McNemar's exact test.
    """
    changed = [one for one in differences if one]
    if not (observed := abs(sum(changed, Fraction()))):
        return 1.0
    if len(set(map(abs, changed))) == 1:
        n, fewer = len(changed), min(Counter(changed)[sign * changed[0]] for sign in (1, -1))
        ways = term = 1
        for k in range(fewer):
            term = term * (n - k) // (k + 1)
            ways += term
        return float(Fraction(2 * ways, 2**n))
    unit = math.lcm(*(one.denominator for one in changed))
    if len(changed) * unit > _MOST_EXACT**2 or len(changed) > _MOST_EXACT:
        return math.erfc(observed / math.sqrt(2 * sum(one * one for one in changed)))
    sums = Counter([0])
    for step in (int(one * unit) for one in changed):
        up, down = ({total + by: ways for total, ways in sums.items()} for by in (step, -step))
        sums = Counter(up) + Counter(down)
    return sum(ways for at, ways in sums.items() if abs(at) >= observed * unit) / sums.total()
