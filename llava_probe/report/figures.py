"""The report's figures. Each function gives None when the study has nothing to put in it."""

import polars as pl
from matplotlib.figure import Figure

from llava_probe.analysis.differences import MEAN
from llava_probe.analysis.effects import DESIGN
from llava_probe.analysis.shares import UNLABELLED
from llava_probe.analysis.terms import ALL
from llava_probe.report.contents import Tables
from llava_probe.report.drawing import (
    GREY,
    INK,
    SERIES,
    code_colours,
    dots,
    legend,
    name_rows,
    panels,
    stacked,
    wrap,
)
from llava_probe.report.wording import contrasts, distinct, group_label, headline, model_pairs
from llava_probe.study import Study


def effects(tables: Tables, study: Study) -> Figure | None:
    table = tables["effects"].filter(spec=DESIGN)
    if table["estimate"].count() == 0:
        return None
    terms, conditions, models = (distinct(table, c) for c in ("term", "condition", "model"))
    published = tables["published"].drop_nulls("estimate").rename({"source": "condition"})
    survey = tables["survey_differences"].filter(outcome=MEAN).select("term").unique()
    outside = pl.concat(
        [
            published.with_columns(
                pl.col("condition") + " (published)",
                ci_low=pl.col("estimate") - 1.96 * pl.col("se"),
                ci_high=pl.col("estimate") + 1.96 * pl.col("se"),
            ),
            tables["survey_models"]
            .join(survey, on="term", how="semi", maintain_order="left")
            .filter(pl.col("spec").is_in(list(study.attributes)))
            .rename({"survey": "condition"}),
        ],
        how="diagonal",
    )
    rows = [*conditions, *distinct(outside, "condition")]
    figure, axes = panels(
        terms, len(rows) * (0.2 + 0.05 * len(models)), contrasts(study).__getitem__
    )
    for term, ax in axes.items():
        margin = study.analysis.margin
        ax.axvspan(-margin, margin, color="0.94", linewidth=0, zorder=0)
        dots(ax, table.filter(term=term), "condition", rows, "model", models)
        dots(ax, outside.filter(term=term), "condition", rows, colour=GREY)
        if len(outside):
            ax.axhline(len(conditions) - 0.5, color="0.5", linewidth=0.6)
        name_rows(ax, rows)
    figure.supxlabel(f"Difference in mean score ({_toward(study)})")
    legend(figure, models)
    return figure


def distribution(tables: Tables, study: Study) -> Figure | None:
    table = tables["distribution"].filter(prompt=ALL)
    faceless = table.filter((pl.col("group") == ALL).all().over("model", "condition"))
    shown = headline(table, tables).join(faceless, on=["model", "condition"], how="anti")
    table = pl.concat(
        [
            shown.with_columns(
                pl.col("group").replace({g: group_label(g) for g in shown["group"]})
            ),
            faceless.with_columns(group="condition"),
        ]
    )
    if table["share"].count() == 0:
        return None
    return _stacks(table, "Share of labelled answers", study)


def _stacks(table: pl.DataFrame, axis: str, study: Study) -> Figure:
    """For each model, each group's shares of the codes."""
    rows, colours = distinct(table, "group"), code_colours(study)
    figure, axes = panels(distinct(table, "model"), 0.24 * len(rows))
    for model, ax in axes.items():
        stacked(ax, table.filter(model=model), "group", rows, "share", colours)
    figure.supxlabel(axis)
    legend(figure, distinct(table, "code"), colours)
    return figure


def baselines(tables: Tables, study: Study) -> Figure | None:
    table = headline(tables["baseline_shares"], tables).filter(pl.col("outcome") != MEAN, group=ALL)
    return _share_gaps(table, "model", study)


def baselines_by_group(tables: Tables, study: Study) -> Figure | None:
    table = headline(tables["baseline_shares"], tables).filter(pl.col("outcome") != MEAN)
    levels = [
        f"{name}[{x}]" for name, a in study.attributes.items() if not a.optional for x in a.levels
    ]
    table = table.filter(pl.col("group").is_in(levels[: len(SERIES)]))
    table = table.with_columns(pl.col("group").replace({g: group_label(g) for g in levels}))
    return _share_gaps(table, "group", study)


def _share_gaps(table: pl.DataFrame, series: str, study: Study) -> Figure | None:
    if table["pooled_difference"].count() == 0:
        return None
    labels, names = study.scale.labels, distinct(table, series)
    table = table.with_columns(pl.col("estimate", "ci_low", "ci_high", "pooled_difference") * 100)
    figure, axes = panels(distinct(table, "baseline"), len(labels) * (0.18 + 0.06 * len(names)))
    for baseline, ax in axes.items():
        rows = table.filter(baseline=baseline)
        dots(ax, rows, "outcome", labels, series, names, bars="pooled_difference")
        name_rows(ax, labels)
    whose = wrap(table["model"][0], 60) if table["model"].n_unique() == 1 else "each model"
    figure.supxlabel(f"Share in the answers of {whose}, minus the baseline’s (percentage points)")
    legend(figure, names)
    return figure


def survey_differences(tables: Tables, study: Study) -> Figure | None:
    table = headline(tables["survey_differences"], tables).filter(pl.col("outcome") != MEAN)
    if table["estimate"].count() == 0:
        return None
    labels, models = study.scale.labels, distinct(table, "model")
    table = table.with_columns(pl.col("estimate", "ci_low", "ci_high") * 100)
    height = len(labels) * (0.24 + 0.06 * len(models))
    figure, axes = panels(distinct(table, "term"), height, contrasts(study).__getitem__)
    for term, ax in axes.items():
        dots(ax, table.filter(term=term), "outcome", labels, "model", models, bars="estimate")
        name_rows(ax, labels)
    axis = f"Gap in the model minus gap among {table['survey'][0]} (percentage points)"
    figure.supxlabel(wrap(axis, 110))
    legend(figure, models)
    return figure


def refusals(tables: Tables, study: Study) -> Figure | None:
    table = headline(tables["refusals"], tables).filter(prompt=ALL).rename({"rate": "estimate"})
    if table.is_empty():
        return None
    varies = pl.col("estimate").is_between(0, 1, closed="none")
    table = table.with_columns(pl.when(varies).then(end) for end in ("ci_low", "ci_high"))
    groups, models = distinct(table, "group"), distinct(table, "model")
    titles = {"refused": "refused", UNLABELLED: "no usable label, refusals included"}
    figure, axes = panels([*titles], len(groups) * (0.16 + 0.05 * len(models)), titles.__getitem__)
    for code, ax in axes.items():
        dots(ax, table.filter(code=code), "group", groups, "model", models)
        name_rows(ax, [group_label(group) for group in groups])
        ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:z.3g}%")
    figure.supxlabel("Share of all answers")
    legend(figure, models)
    return figure


def unlabelled(tables: Tables, study: Study) -> Figure | None:
    table = tables["refusals"].filter(pl.col("code") != UNLABELLED, group=ALL)
    by_prompt = headline(table, tables).filter(pl.col("prompt") != ALL)
    table = pl.concat(
        [
            table.filter(prompt=ALL).with_columns(group="condition"),
            by_prompt.with_columns(group="prompt: " + pl.col("prompt")),
        ]
    )
    if not table["count"].sum():
        return None
    return _stacks(table.rename({"rate": "share"}), "Share of all answers", study)


def model_effects(tables: Tables, study: Study) -> Figure | None:
    table = model_pairs(tables["differences"])
    table = table.with_columns(row=pl.col("term").replace(contrasts(study)))
    return _model_gaps(table, f"First model minus second, in points of score ({_toward(study)})")


def model_shares(tables: Tables, study: Study) -> Figure | None:
    table = model_pairs(tables["share_differences"])
    table = table.filter(pl.col("code").is_in([*study.scale.labels, "refused", UNLABELLED]))
    table = table.with_columns(pl.col("estimate", "ci_low", "ci_high") * 100, row="code")
    return _model_gaps(table, "Share in the first model minus the second (percentage points)")


def _model_gaps(table: pl.DataFrame, axis: str) -> Figure | None:
    if table["estimate"].count() == 0:
        return None
    table = table.with_columns(pair=pl.col("first") + "\n− " + pl.col("second"))
    rows = distinct(table, "row")
    figure, axes = panels(distinct(table, "pair"), 0.22 * len(rows) + 0.1)
    for pair, ax in axes.items():
        dots(ax, table.filter(pair=pair), "row", rows, colour=INK)
        name_rows(ax, rows)
    figure.supxlabel(axis)
    return figure


def forced_choice(tables: Tables, study: Study) -> Figure | None:
    table, kinds = headline(tables["forced_choice"], tables), ["forced choice", "sampled answers"]
    if table["estimate"].count() == 0:
        return None
    sampled = table.with_columns(estimate="sampled", ci_low="sampled_low", ci_high="sampled_high")
    table = pl.concat(
        part.with_columns(kind=pl.lit(kind))
        for part, kind in zip((table, sampled), kinds, strict=True)
    )
    models = distinct(table, "model")
    figure, axes = panels(distinct(table, "term"), 0.4 * len(models), contrasts(study).__getitem__)
    for term, ax in axes.items():
        dots(ax, table.filter(term=term), "model", models, "kind", kinds)
        name_rows(ax, models)
    figure.supxlabel(f"Difference in mean score ({_toward(study)})")
    legend(figure, kinds)
    return figure


def _toward(study: Study) -> str:
    return f"positive: toward “{max(study.scale.labels, key=study.scale.score_of.__getitem__)}”"
