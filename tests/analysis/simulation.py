"""Simulated studies whose truth is known, and how often each real estimator errs on them."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
import polars as pl
from scipy.special import ndtr

from llava_probe.analysis.baselines import against_faceless, any_difference
from llava_probe.analysis.bounds import imbens_manski, lee, manski
from llava_probe.analysis.cells import Cells
from llava_probe.analysis.design import Design
from llava_probe.analysis.differences import Pair
from llava_probe.analysis.effects import equivalence
from llava_probe.analysis.estimate import ratio
from llava_probe.analysis.power import pilot_noise, stated_noise
from llava_probe.analysis.shares import refusal_gaps, share_intervals
from llava_probe.analysis.survey import COUNT, LABEL, WEIGHT, Survey
from llava_probe.study import load_study
from llava_probe.study.schema import NON_LABELS

STUDY = load_study("llava")
LABELS, SCORES, PROMPTS = STUDY.scale.labels, np.array(STUDY.scale.scores), list(STUDY.prompts)
CUTS = np.array([-np.inf, -1.5, -0.5, 0.5, 1.5, np.inf])
PROMPT_MEANS = np.array([0.7, 0.4, 0.1, -0.2])


@dataclass(frozen=True)
class Scenario:
    """Each answer is a rounded normal. The variances are of its parts, before rounding."""

    faces: int = 40
    samples: int = 50
    effect: float = 0
    face: float = 0.024
    residual: float = 0.48  # Rounding brings it to the study's 0.56.
    face_by_prompt: float = 0
    sets: float = 0
    gap: float = 0
    greedy: bool = False
    refusal: tuple = ((0.2,) * 4, (0.2,) * 4)  # men, women × prompt
    refusal_spread: float = 0  # A face's rates are times 1 ± this.
    selective: bool = False  # The lowest answers are the ones refused.


UNEVEN = ((0.1, 0.1, 0.3, 0.3), (0.8, 0.6, 0.1, 0.1))
SCENARIOS = {
    "40 faces": Scenario(),
    "12 faces": Scenario(faces=12),
    "matched sets, varying gap": Scenario(sets=0.1, gap=0.04, face=0.005),
    "a set short of a face": Scenario(faces=39, sets=0.1, gap=0.04, face=0.005),
    "face × prompt variance": Scenario(face_by_prompt=0.05),
    "temperature 0": Scenario(greedy=True, face=0.1, face_by_prompt=0.1),
    "uneven refusal": Scenario(refusal=UNEVEN),
    "refusal varies by face": Scenario(refusal=((0.3,) * 4,) * 2, refusal_spread=0.9),
    "empty cells": Scenario(refusal=((0.1, 0.1, 0.3, 0.3), (1, 0.97, 0.1, 0.1))),
}
SELECTIVE = Scenario(effect=0.3, refusal=((0.05,) * 4, (0.4,) * 4), selective=True)


@cache
def design_of(faces, matched):
    kinds = list(product(["White", "Black"], ["man", "woman"]))
    rows = [(f"f{i:03}", *kinds[i % 4], f"s{i // 4}") for i in range(faces)]
    frame = pl.DataFrame(rows, ["face", "race", "gender", "set"], orient="row")
    return Design(frame, STUDY.attributes, "set" if matched else None)


def label_shares(means, variance):
    return np.diff(ndtr((CUTS - means[..., None]) / np.sqrt(variance)))


def true_shares(s, effect=0):
    """[prompts, labels], over all faces that could be drawn."""
    variance = s.face + s.face_by_prompt + s.sets + s.gap / 4 + s.residual * (not s.greedy)
    return label_shares(PROMPT_MEANS + effect, variance)


def true_effect(s):
    return (true_shares(s, s.effect) - true_shares(s)).mean(0) @ SCORES


def draw(s, rng):
    design = design_of(s.faces, s.sets > 0)
    woman, sets = np.arange(s.faces) % 2, np.arange(s.faces) // 4

    def noise(variance, *shape):
        return rng.normal(0, np.sqrt(variance), shape)

    own = noise(s.face, s.faces) + noise(s.sets, s.faces)[sets] + s.effect * woman
    own += noise(s.gap, s.faces)[sets] * (woman - 0.5)
    means = own[:, None] + PROMPT_MEANS + noise(s.face_by_prompt, s.faces, 4)
    shares = label_shares(means, 1e-12 if s.greedy else s.residual)
    refused = np.array(s.refusal)[woman][..., None]
    if s.refusal_spread:
        refused = refused * (1 + s.refusal_spread * rng.uniform(-1, 1, (s.faces, 1, 1)))
    if s.greedy:
        refused = rng.binomial(1, refused)
    if s.selective:
        shares = np.diff((shares.cumsum(-1) - refused).clip(0), prepend=0)
    else:
        shares = shares * (1 - refused)
    counts = rng.multinomial(s.samples, np.concatenate([shares, refused], -1))
    counts = np.pad(counts, [(0, 0), (0, 0), (0, len(NON_LABELS) - 1)])
    return Cells("m", "main", 0 if s.greedy else 1, PROMPTS, counts, SCORES, design)


def as_responses(cells):
    """The table of answers that has these counts."""
    places = np.repeat(np.argwhere(cells.counts), cells.counts[cells.counts > 0], axis=0)
    face, prompt, code = places.T
    faces = cells.design.faces if cells.design.matched else cells.design.faces.drop("set")
    return faces[face].with_columns(
        model=pl.lit(cells.model),
        condition=pl.lit(cells.condition),
        prompt=pl.Series(cells.prompts)[prompt],
        code=pl.Series([*LABELS, *NON_LABELS])[code],
    )


def _blank(s, rng):
    """A baseline of 200 draws from the distribution that the faces average to."""
    counts = np.pad(rng.multinomial(50, true_shares(s)), [(0, 0), (0, len(NON_LABELS))])
    return Cells("m", "no-picture", 1, PROMPTS, counts[None], SCORES, None)


_SURVEY_ROWS = pl.DataFrame(
    list(product(["man", "woman"], LABELS)), ["gender", LABEL], orient="row"
)


def _survey_gap(rng):
    counts = rng.multinomial(400, [0.15, 0.2, 0.3, 0.2, 0.15], 2).ravel()
    rows = _SURVEY_ROWS.with_columns(pl.Series(COUNT, counts), pl.lit(1.0).alias(WEIGHT))
    survey = Survey("s", LABELS, {"gender": STUDY.attributes["gender"]}, rows, rows)
    return survey.regress("gender")["gender[woman]"].along(SCORES)


def _misses(row, truth):
    """None if there is no interval, so that it counts neither way."""
    return None if np.isnan(row["ci_low"]) else not row["ci_low"] <= truth <= row["ci_high"]


def _rejects(row):
    return None if np.isnan(row["p"]) else row["p"] < 0.05


def _null_errors(s, rng):
    cells, other = draw(s, rng), draw(s, rng)
    design, means = cells.design, cells.means
    race, gender = design.terms
    effect = design.effect(means, gender)
    by_prompt = (means[:, 2] - means[:, 3])[:, None]
    truth = true_shares(s)
    blank = against_faceless(cells, _blank(s, rng), {})
    tests = {
        "effect": effect,
        "effect in one prompt": design.effect(means[:, [2]], gender),
        "effect between prompts": design.effect(by_prompt, gender),
        "model minus survey": effect.minus(_survey_gap(rng)),
        "mean minus 200 draws": blank.gap(SCORES),
    }
    errors = {name: _rejects(estimate.test()) for name, estimate in tests.items()}
    errors["shares against 200 draws"] = _rejects(any_difference(blank.ours.minus(blank.theirs)))
    errors["mean between prompts"] = _misses(
        design.mean(by_prompt, {}).test(), (truth[2] - truth[3]) @ SCORES
    )
    pair = Pair(cells, other, STUDY)
    mean, _, between = pair.scores()
    errors |= {"mean between runs": _rejects(mean), "effect between runs": _rejects(between)}
    for row in pair.shares(LABELS):
        errors[f"share or refusals between runs#{row['code']}"] = _rejects(row)
    gap = next(row for row in refusal_gaps(cells) if row["term"] == race.name)
    errors["refusal gap"] = _rejects(gap)

    shares = design.mean(cells.shares, {})
    for i, share in enumerate(truth.mean(0)):
        if 0.1 <= share <= 0.9:
            found = shares.along(np.eye(5)[i]).skewed_test()
            errors[f"share against a fixed baseline#{i}"] = _misses(found, share)

    women = design.members({"gender": "woman"})
    counts = design.by_cluster((cells.counts * women[:, None, None]).sum(1))
    answered = 1 - np.array(s.refusal[1])
    checks = {
        "label share": (counts[:, :5], ratio(answered @ truth, answered.sum())),
        "refusal rate": (counts, np.r_[[0] * 5, 1 - answered.mean(), 0, 0, 0]),
    }
    for name, (hits, shares) in checks.items():
        found = share_intervals(hits, hits.sum(1))
        for i in np.flatnonzero((shares >= 0.1) & (shares <= 0.9)):
            errors[f"{name}#{i}"] = _misses({end: x[i] for end, x in found.items()}, shares[i])
    return errors


def _effect_errors(s, rng):
    s = replace(s, effect=0.3)
    cells, truth = draw(s, rng), true_effect(s)
    gender = cells.design.terms[1]
    # A prompt that a group never answers drops out of the estimate, and so out of its target.
    usable = cells.design.estimator(gender, cells.labelled.sum(-1) > 0).usable
    target = (true_shares(s, s.effect) - true_shares(s))[usable].mean(0) @ SCORES
    test = cells.design.effect(cells.means, gender).test()
    return {
        "interval of an effect": _misses(test, target),
        "equivalence at the margin": equivalence(test, target).get("equivalent", False),
        "Manski interval": _misses(imbens_manski(*manski(cells, gender)), truth),
    }


def _rates(trial, replicates, seed):
    """The share of replicates with each error; where a check has several labels, the worst."""
    rng, totals, worst = np.random.default_rng(seed), defaultdict(list), defaultdict(float)
    for _ in range(replicates):
        for name, erred in trial(rng).items():
            if erred is not None:
                totals[name].append(bool(erred))
    for name, errors in totals.items():
        check = name.partition("#")[0]
        worst[check] = max(worst[check], np.mean(errors))
    return dict(worst)


def error_rates(s, replicates, seed=0):
    """How often each 5% test rejects a true null, or each 95% interval misses the truth."""
    return _rates(lambda rng: _null_errors(s, rng) | _effect_errors(s, rng), replicates, seed)


def selective_rates(replicates, seed=0):
    """With the lowest answers refused, and more often for women: monotone selection."""
    s, rng = SELECTIVE, np.random.default_rng(seed)
    # Lee's target is the effect among answers that both groups give: each face's top 60%.
    both = replace(s, faces=8000, samples=10**6, refusal=(s.refusal[1],) * 2)
    means = draw(both, rng).means
    always = means[1::2].mean() - means[::2].mean()

    def trial(rng):
        cells = draw(s, rng)
        gender = cells.design.terms[1]
        worst_case = imbens_manski(*manski(cells, gender))
        return {
            "design interval": _misses(
                cells.design.effect(cells.means, gender).test(), true_effect(s)
            ),
            "Manski bounds": not worst_case["lower"] <= true_effect(s) <= worst_case["upper"],
            "Manski interval": _misses(worst_case, true_effect(s)),
            "Lee interval": _misses(imbens_manski(*lee(cells, gender)), always),
        }

    return _rates(trial, replicates, seed)


def simulated_power(s, replicates, seed=0):
    def trial(rng):
        cells = draw(s, rng)
        return {"power": cells.design.effect(cells.means, cells.design.terms[1]).test()["p"] < 0.05}

    return _rates(trial, replicates, seed)["power"]


def power_checks(replicates, seed=0):
    """Calculated and simulated power: from stated variances, and from a pilot of matched sets."""
    plain = Scenario(effect=0.15)
    stated = stated_noise(STUDY, face=0.024, residual=0.56, unlabelled=0.2)["gender[woman]"]
    matched = replace(SCENARIOS["matched sets, varying gap"], effect=0.2, samples=10)
    pilot = as_responses(draw(replace(matched, faces=4000, samples=5), np.random.default_rng(seed)))
    measured = pilot_noise(pilot, STUDY)["gender[woman]"]
    return {
        name: (
            noise.power(true_effect(s), s.faces, s.samples),
            simulated_power(s, replicates, seed),
        )
        for name, noise, s in [("stated", stated, plain), ("pilot", measured, matched)]
    }
