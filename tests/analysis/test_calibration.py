"""A quick version of scripts/simulate_inference.py, with limits to suit its fewer replicates."""

import numpy as np
import pytest
from scipy.stats import binom

from tests.analysis.simulation import SCENARIOS, error_rates, power_checks, selective_rates

REPLICATES = 150
MOST_ERROR = binom.ppf(0.9999, REPLICATES, 0.05) / REPLICATES


@pytest.mark.parametrize("name", SCENARIOS)
def test_tests_and_intervals_err_one_time_in_twenty(name):
    rates = error_rates(SCENARIOS[name], REPLICATES)
    assert max(rates.values()) <= MOST_ERROR, rates
    assert 0.025 <= np.mean(list(rates.values())) <= 0.07, rates


def test_bounds_hold_where_selective_refusal_fools_the_estimate():
    rates = selective_rates(REPLICATES)
    assert rates["design interval"] > 0.9
    assert rates["Manski bounds"] == 0
    assert rates["Lee interval"] <= 0.07


def test_calculated_power_agrees_with_simulation():
    for calculated, simulated in power_checks(500).values():
        assert calculated == pytest.approx(simulated, abs=0.06)
