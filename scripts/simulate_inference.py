"""Error rates of the real estimators in seeded simulations, as docs/statistics.md reports them.

python -m scripts.simulate_inference [REPLICATES]
"""

import sys

import polars as pl

from tests.analysis.simulation import SCENARIOS, error_rates, power_checks, selective_rates

MOST_ERROR = 0.07


def main(replicates: int) -> int:
    rates = {name: error_rates(scenario, replicates) for name, scenario in SCENARIOS.items()}
    table = pl.DataFrame(list(rates.values())).select(pl.all() * 100)
    with pl.Config(tbl_formatting="MARKDOWN", tbl_rows=-1, tbl_cols=-1, tbl_width_chars=250):
        pl.Config(float_precision=1, tbl_hide_column_data_types=True, tbl_hide_dataframe_shape=True)
        print(table.transpose(include_header=True, header_name="% wrong", column_names=list(rates)))
    selective = selective_rates(replicates)
    print("Selective refusal, share that miss:", selective)
    print("Power, calculated and simulated:", power_checks(replicates))
    del selective["design interval"]  # It is meant to fail: this is what the bounds are for.
    return int(max(max(found.values()) for found in [*rates.values(), selective]) > MOST_ERROR)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 2000))
