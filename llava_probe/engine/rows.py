"""The answers in progress. A row is a distinct answer-so-far, and carries the samples on it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from llava_probe.engine.pages import NO_PAGE, PAGE, Ints, pages_for


class Rows(NamedTuple):
    """Oldest first. Each row starts with its prompt's last token, whose logits draw the first."""

    prompt: Ints  # [rows] never falls, so the rows of one prompt are neighbours
    length: Ints  # [rows]
    cached: Ints  # [rows] how many of its tokens have their keys in the pool
    tokens: Ints  # [rows, width]
    pages: Ints  # [rows, width / PAGE]
    samples: Ints  # [samples] in the order of their rows
    row: Ints  # [samples]

    @classmethod
    def empty(cls) -> Rows:
        none = np.zeros(0, np.int64)
        return cls(none, none, none, none.reshape(0, PAGE), none.reshape(0, 1), none, none)

    @property
    def size(self) -> int:
        return len(self.prompt)


def add_root(rows: Rows, prompt: int, token: int, samples: Ints) -> Rows:
    """Add the one row on which all of a prompt's samples start."""
    tokens = np.zeros((1, rows.tokens.shape[1]), np.int64)
    tokens[0, 0] = token
    pages = np.full((1, rows.pages.shape[1]), NO_PAGE)
    root: tuple[Any, ...] = (
        [prompt],
        [1],
        [0],
        tokens,
        pages,
        samples,
        np.full(len(samples), rows.size),
    )
    return Rows(*(np.concatenate(pair) for pair in zip(rows, root, strict=True)))


def fork(rows: Rows, drawn: Ints, ended: np.ndarray) -> Rows:
    """Split each row wherever its samples drew different tokens, and drop the samples that ended.

    `drawn` and `ended` cover the first samples only; the rows of the others waited.
    """
    waited = len(rows.samples) - len(drawn)
    going = np.pad(~ended, (0, waited), constant_values=True)
    # One number for each (row, token), where token 0 stands for having waited.
    branch = (rows.row << 32 | np.pad(drawn + 1, (0, waited)))[going]
    branches, row = np.unique(branch, return_inverse=True)
    parent, token = branches >> 32, (branches & 0xFFFFFFFF) - 1
    grew = token >= 0

    length = rows.length[parent] + grew
    width = pages_for(int(length.max(initial=1)))
    tokens = _with_width(rows.tokens[parent], width * PAGE)
    tokens[grew, length[grew] - 1] = token[grew]
    pages = _with_width(rows.pages[parent], width)
    order = np.argsort(row, kind="stable")
    samples = rows.samples[going][order]
    return Rows(
        rows.prompt[parent], length, rows.cached[parent], tokens, pages, samples, row[order]
    )


def _with_width(table: Ints, width: int) -> Ints:
    lacking = width - table.shape[1]
    return np.pad(table, ((0, 0), (0, lacking))) if lacking > 0 else table[:, :width]
