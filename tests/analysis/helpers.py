"""Small studies and tables of answers."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from llava_probe.study import Study
from tests.analysis.simulation import STUDY, Scenario, as_responses, draw

DATA = Path(__file__).parent / "data"


def study_with(**analysis):
    """The paper's study with this [analysis] section, and by default no (slow) mixed model."""
    keys = STUDY.model_dump() | {"analysis": {"mixed_models": []} | analysis}
    return Study.model_validate(keys)


def answers(seed=0, model="m", condition="main", **scenario):
    cells = draw(Scenario(**{"faces": 16, "samples": 8} | scenario), np.random.default_rng(seed))
    return as_responses(replace(cells, model=model, condition=condition))


def faceless(codes, condition="no-picture", prompts=STUDY.prompts):
    rows = [{"prompt": prompt, "code": code} for prompt in prompts for code in codes]
    blank = pl.lit(None, pl.String)
    return pl.DataFrame(rows).with_columns(
        model=pl.lit("m"), condition=pl.lit(condition), face=blank, race=blank, gender=blank
    )


def stack(*frames):
    return pl.concat(frames, how="diagonal")


def recode(frame, where, code):
    return frame.with_columns(code=pl.when(where).then(pl.lit(code)).otherwise("code"))


def one(table, **where):
    [row] = table.filter(**where).to_dicts()
    return row
