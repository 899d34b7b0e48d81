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
        return self.of(value, variance, self.df, self.note)

    def noting(self, note: str) -> Self:
        return replace(self, note=join_notes(self.note, note))

    def minus(self, other: "Estimate") -> "Estimate":
        """The difference from an independent estimate, with Welch's degrees of freedom."""
        value, note = self.value - other.value, join_notes(self.note, other.note)
        if self.constant:  # Faces that all agree show nothing of their own sampling error.
            return Estimate(value, self.cov, self.df, note)
        spread = self.variance**2 / self.df + other.variance**2 / other.df
        df = (self.variance + other.variance) ** 2 / spread if spread else inf
        return Estimate(value, self.cov + other.cov, df, note)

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


def join_notes(*notes: str) -> str:
    return "; ".join(dict.fromkeys(filter(None, notes)))


def ratio(top: Array, bottom: Array) -> Array:
    """`top / bottom`, and NaN where there is nothing to divide by."""
    return np.asarray(top / np.where(bottom > 0, bottom, nan))
