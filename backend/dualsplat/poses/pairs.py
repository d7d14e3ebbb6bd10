"""Which photos to match with which. Each gets a fixed number of partners, so the work grows linearly."""

from collections.abc import Callable

import numpy as np

from dualsplat.poses.shots import Shot
from dualsplat_shared.arrays import Bytes, Floats

# Along the order of shooting. The far ones outlast a passer-by's pause, and have the parallax that near ones lack.
STRIDES = (1, 2, 4, 8)
LOOKALIKES = 5  # close loops, join videos, and find the neighbours of photos in no order
WORDS = 32
WORD_SAMPLE = 20_000  # descriptors
WORD_ROUNDS = 6


def choose_pairs(shots: list[Shot], descriptors: Callable[[int], Bytes]) -> list[tuple[int, int]]:
    """Indices into `shots`, the lower first. `descriptors` gives a shot's SIFT descriptors, [N, 128]."""
    series: dict[tuple[str, int], list[int]] = {}
    panoramas: dict[str, list[int]] = {}
    for index, shot in enumerate(shots):
        series.setdefault((shot.device, shot.face), []).append(index)
        panoramas.setdefault(shot.exposure, []).append(index)
    pairs = {pair for row in series.values() for stride in STRIDES for pair in zip(row, row[stride:], strict=False)}
    signatures = _signatures(len(shots), descriptors)
    likeness = signatures @ signatures.T
    for one, other in pairs:
        likeness[one, other] = likeness[other, one] = -np.inf
    for views in panoramas.values():
        likeness[np.ix_(views, views)] = -np.inf
    for one, row in enumerate(likeness):
        others = [int(other) for other in np.argsort(-row)[:LOOKALIKES] if np.isfinite(row[other])]
        pairs.update((min(one, other), max(one, other)) for other in others)
    return sorted(pairs)


def _signatures(count: int, descriptors: Callable[[int], Bytes]) -> Floats:
    """[count, WORDS * 128] of unit length: VLAD, with words that are learnt from the capture itself."""
    random = np.random.default_rng(0)
    sample = np.concatenate([random.permutation(descriptors(n))[: WORD_SAMPLE // count + 1] for n in range(count)])
    if len(sample) < WORDS:
        return np.zeros((count, 1), np.float32)
    words = random.permutation(sample)[:WORDS].astype(np.float32)
    for _ in range(WORD_ROUNDS):
        offsets, members = _offsets(sample, words)
        words += offsets / np.maximum(members, 1)
    return np.array([_unit(_unit(_offsets(descriptors(n), words)[0]).ravel()) for n in range(count)])


def _offsets(descriptors: Bytes, words: Floats) -> tuple[Floats, Floats]:
    """For each word, the summed offset [WORDS, 128] of the descriptors nearest to it, and their number [WORDS, 1]."""
    vectors = descriptors.astype(np.float32)
    nearest = (vectors @ words.T - np.square(words).sum(1) / 2).argmax(1)
    belongs = (nearest == np.arange(WORDS)[:, None]).astype(np.float32)
    members = belongs.sum(1, keepdims=True)
    return belongs @ vectors - members * words, members


def _unit(vectors: Floats) -> Floats:
    unit: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return unit
