"""Standing in for many values with a few: a codebook for numbers, and a palette for vectors."""

import math

import numpy as np

from dualsplat_shared.arrays import Bytes, Floats, Integers

CODES = 256
SLICES = 2048  # of equally many values, from which their density is judged
OUTLYING = 8  # the widest slices, which may hold outliers
MAX_SHARE = 1 / 16  # of the codes, for any one slice
ROUNDS, SAMPLE_PER_CELL = 3, 64  # of k-means
SCORES = 2**20  # distances computed at a time


def codebook(values: Floats) -> tuple[Floats, Bytes]:
    """256 rising numbers, and for each value the index of the nearest.

    The codes' density follows the cube root of the values', which makes the squared error least.
    """
    distinct = np.unique(values)
    if len(distinct) <= CODES:
        codes = np.pad(distinct, (0, CODES - len(distinct)), "edge").astype(np.float64)
    else:
        edges = distinct[np.linspace(0, len(distinct) - 1, min(SLICES, len(distinct))).astype(int)].astype(np.float64)
        shares = np.diff(edges) ** (2 / 3)
        shares = np.minimum(shares, MAX_SHARE * np.sort(shares)[:-OUTLYING].sum())
        along = np.concatenate([[0], shares.cumsum()])
        codes = np.interp(np.linspace(0, along[-1], CODES), along, edges)
    return codes, np.searchsorted((codes[:-1] + codes[1:]) / 2, values).astype(np.uint8)


def palette(vectors: Floats, weights: Floats, size: int) -> tuple[Floats, Integers]:
    """At most `size` entries for the vectors [N, D], and each vector's entry [N]. Weights [N] are positive.

    k-means in two levels, which costs √size distances for each vector where one level would cost `size`.
    """
    if len(vectors) <= size:
        return vectors, np.arange(len(vectors))
    random, cell_count = np.random.default_rng(0), math.isqrt(size)
    sample = random.integers(len(vectors), size=cell_count * SAMPLE_PER_CELL)
    centres, _ = _k_means(vectors[sample], weights[sample], cell_count, random)
    cell_of, distances = _nearest(vectors, centres)
    cells = np.split(cell_of.argsort(), np.bincount(cell_of).cumsum()[:-1])
    shares = _shared_out(size, np.bincount(cell_of, weights * distances).astype(float), np.bincount(cell_of))

    entries, labels, used = [], np.empty(len(vectors), np.intp), 0
    for members, share in zip(cells, shares, strict=True):
        if len(members):
            centres, found = _k_means(vectors[members], weights[members], share, random)
            entries.append(centres)
            labels[members], used = used + found, used + len(centres)
    return np.concatenate(entries), labels


def _shared_out(size: int, errors: Floats, members: Integers) -> Integers:
    """Entries for each cell: one, and more by its error, but never more than it has members."""
    shares = np.minimum(members, 1)
    for _ in range(ROUNDS):  # what full cells cannot take goes round again
        wanting = np.where(shares < members, errors, 0)
        extra = (size - shares.sum()) * wanting / (wanting.sum() or 1)
        shares = np.minimum(shares + extra.astype(int), members)
    return shares


def _k_means(vectors: Floats, weights: Floats, count: int, random: np.random.Generator) -> tuple[Floats, Integers]:
    """At most `count` centres, and each vector's."""
    centres = vectors[(random.exponential(size=len(vectors)) / weights).argsort()[:count]]  # drawn by weight
    weighted = np.column_stack([vectors * weights[:, None], weights])
    for _ in range(ROUNDS):
        labels, _ = _nearest(vectors, centres)
        members = np.bincount(labels)
        starts = (members.cumsum() - members)[members > 0]
        sums = np.add.reduceat(weighted[labels.argsort()], starts)
        centres = sums[:, :-1] / sums[:, -1:]
    return centres, ((members > 0).cumsum() - 1)[labels]


def _nearest(vectors: Floats, centres: Floats) -> tuple[Integers, Floats]:
    """Each vector's nearest centre, and the squared distance to it."""
    labels, distances = np.empty(len(vectors), np.intp), np.einsum("nd,nd->n", vectors, vectors)
    doubled, lengths, step = -2 * centres.T, np.einsum("kd,kd->k", centres, centres), SCORES // len(centres)
    for start in range(0, len(vectors), step):
        rows = slice(start, start + step)
        scores = vectors[rows] @ doubled
        scores += lengths
        labels[rows] = scores.argmin(axis=1)
        distances[rows] += scores[np.arange(len(scores)), labels[rows]]
    return labels, np.maximum(distances, 0)
