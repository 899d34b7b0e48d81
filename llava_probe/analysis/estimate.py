"""An estimate with its uncertainty, and the t inference that every table draws from it."""

from dataclasses import dataclass, replace
from math import inf, isnan, nan, sqrt
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

Array = NDArray[Any]
Row = dict[str, Any]

ALPHA = 0.05
ROUNDING = 1e-9
LEAST_VARIANCE = 1e-15  # Below this, a variance is rounding error.
NO_VARIATION = "no test: it does not vary between faces"


@dataclass(frozen=True)
class Estimate:
    """One number, or one for each label. What is unknown is NaN, and `note` says why."""

    value: Array  # [outcomes]
    cov: Array  # [outcomes, outcomes]
    df: float = inf
    note: str = ""
    influence: Array | None = None  # [units, outcomes]: what each unit adds to the error

    @classmethod
    def exact(cls, value: Array) -> Self:
        return cls(value, np.zeros((len(value), len(value))))

    @classmethod
    def unknown(cls, reason: str, outcomes: int = 1) -> Self:
        cov = np.full((outcomes, outcomes), nan)
        return cls(np.full(outcomes, nan), cov, nan, f"not estimable: {reason}")

    @classmethod
    def of(cls, value: float, variance: float, df: float, note: str = "") -> Self:
        return cls(np.array([value]), np.array([[variance]]), df, note)

    @property
    def point(self) -> float:
        return float(self.value.item())

    @property
    def variance(self) -> float:
        return max(float(self.cov.trace()), 0.0)

    @property
    def constant(self) -> bool:
        return self.variance < LEAST_VARIANCE

    def along(self, weights: Array) -> Self:
        """A weighted sum of the outcomes: with the scale's scores, shares become a mean."""
        value, variance = float(self.value @ weights), float(weights @ self.cov @ weights)
        influence = None if self.influence is None else self.influence @ weights[:, None]
        return replace(self.of(value, variance, self.df, self.note), influence=influence)

    def noting(self, note: str) -> Self:
        return replace(self, note=join_notes(self.note, note))

    def minus(self, other: "Estimate") -> "Estimate":
        """The difference from an independent estimate, with Welch's degrees of freedom."""
        value, note = self.value - other.value, join_notes(self.note, other.note)
        if self.constant:  # Faces that all agree show nothing of their own sampling error.
            return Estimate(value, self.cov, self.df, note)
        spread = self.variance**2 / self.df + other.variance**2 / other.df
        df = (self.variance + other.variance) ** 2 / spread if spread else inf
        return Estimate(value, self.cov + other.cov, df, note, self.influence)

    def test(self) -> Row:
        """The two-sided t test against zero, and the 95% interval."""
        point = 0.0 if abs(self.point) < ROUNDING else self.point
        if self.constant or isnan(self.variance):
            blank = dict.fromkeys(["se", "df", "p", "ci_low", "ci_high"], nan)
            note = join_notes(self.note, NO_VARIATION if self.constant else "")
            return {"estimate": point, **blank, "note": note}
        se = sqrt(self.variance)
        reach = stdtrit(self.df, 1 - ALPHA / 2) * se
        return {
            "estimate": point,
            "se": se,
            "df": self.df,
            "p": 2 * stdtr(self.df, -abs(point) / se),
            "ci_low": point - reach,
            "ci_high": point + reach,
            "note": self.note,
        }

    def skewed_test(self) -> Row:
        """`test` for a share: the interval is longer on the side to which the units are skewed."""
        row = self.test()
        if self.influence is None or isnan(row["se"]):
            return row
        skew = float((self.influence**3).sum()) / row["se"] ** 3
        low, high = skewed_reach(np.array(skew), stdtrit(self.df, 1 - ALPHA / 2))
        # The critical value at which that interval would just touch zero.
        bend, t = max(-skew * np.sign(row["estimate"]), 0) / 3, abs(row["estimate"]) / row["se"]
        room = max(t - bend, 0)
        touching = 2 * room / (1 + sqrt(1 + 8 * bend * room))
        return row | {
            "p": 2 * stdtr(self.df, -touching),
            "ci_low": max(row["estimate"] - float(low) * row["se"], -1),
            "ci_high": min(row["estimate"] + float(high) * row["se"], 1),
        }


def skewed_reach(skew: Array, critical: float) -> tuple[Array, Array]:
    """How many errors an interval reaches down and up, given the estimate's skewness.

    This is twice the Edgeworth term, since a few units show only part of their skew.
    """
    shift = skew * (2 * critical**2 + 1) / 3
    return critical - np.minimum(shift, 0), critical + np.maximum(shift, 0)


def join_notes(*notes: str) -> str:
    return "; ".join(dict.fromkeys(filter(None, notes)))


def ratio(top: Array, bottom: Array) -> Array:
    """`top / bottom`, and NaN where there is nothing to divide by."""
    return np.asarray(top / np.where(bottom > 0, bottom, nan))
