"""Which figures the report has, and their captions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from matplotlib.figure import Figure

from llava_probe.report import figures
from llava_probe.report.contents import Tables
from llava_probe.report.wording import distinct
from llava_probe.study import Study


@dataclass(frozen=True)
class Chart:
    draw: Callable[[Tables, Study], Figure | None]
    title: str
    caption: str
    each_model: bool = False


_BARS = (
    "Bars pool all answers, as the paper does. Points count faces and prompts equally; their 95% "
    "intervals carry the sampling error of the faces and of the baseline, and are rough for shares "
    "under 10%."
)
_PAIRED = "Paired by face in the first condition that both models ran, with 95% intervals."
CHARTS = [
    Chart(
        figures.effects,
        "Effects in every condition",
        "Design estimates with 95% intervals. The shaded band is the margin for no effect. Any "
        "grey rows come from outside this study.",
    ),
    Chart(
        figures.distribution,
        "Labels by group",
        "Each model’s first condition, and any with no face. Answers are pooled over prompts.",
    ),
    Chart(figures.baselines, "Labels against each baseline (the paper’s Figure 2)", _BARS),
    Chart(
        figures.baselines_by_group,
        "The same by group (the paper’s Figure E.1)",
        _BARS,
        each_model=True,
    ),
    Chart(
        figures.survey_differences,
        "Difference in differences (the paper’s Figure 3)",
        "How much more often one group gets each label than the other, less the same gap in how "
        "survey respondents describe themselves. The 95% intervals carry both errors.",
    ),
    Chart(
        figures.refusals,
        "Refusals by group",
        "Each model’s first condition. The 95% intervals take the face or set as the unit, and are "
        "rough for rates under 10% or over 90%. Those for 0% and 100% are only in the table.",
    ),
    Chart(
        figures.unlabelled,
        "Answers with no usable label",
        "By condition and, within each model’s first condition, by prompt.",
    ),
    Chart(
        figures.model_effects,
        "Between models: mean score and effects",
        _PAIRED,
    ),
    Chart(
        figures.model_shares,
        "Between models: labels and refusals",
        f"{_PAIRED} Labels are shares of the labelled answers; the last two rows, of all answers.",
    ),
    Chart(
        figures.forced_choice,
        "Forced choice beside sampled answers",
        "Design estimates with 95% intervals, from the exact probabilities of the labels and from "
        "the answers to the same prompts. They are two measures, and need not agree.",
    ),
]


def draw_all(tables: Tables, study: Study) -> Iterator[tuple[str, Chart, Figure]]:
    """Each figure with its file's name. One for each of several models is numbered from 1."""
    models = distinct(tables["refusals"], "model")
    for chart in CHARTS:
        name = chart.draw.__name__
        parts = {name: tables}
        if chart.each_model and len(models) > 1:
            parts = {
                f"{name}_{i}": {k: t.filter(model=model) for k, t in tables.items() if "model" in t}
                for i, model in enumerate(models, 1)
            }
        for name, part in parts.items():
            if figure := chart.draw(part, study):
                yield name, chart, figure
