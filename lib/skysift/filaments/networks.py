"""Splitting a skeleton's networks into filaments: spines that run on, and their side branches.

At each junction the two arms that best continue each other, in direction and in brightness, are
joined. A run of joined arms is a stroke. Lengths here are in model pixels.
"""

from dataclasses import dataclass

import numba
import numpy as np

from .skeleton import Chains, Skeleton

SPUR = 5  #: Shorter dead ends come from the outline of the mask.
BRIDGE = 9  #: Junctions this close are one crossing.
ARM = 12  #: An arm's direction and brightness are taken over this length.
MAX_TURN = np.radians(65)
TURN_PER_BRIGHTNESS = np.radians(25)  #: What a step by a factor of e counts for.
KINK = np.radians(80)
FAINT = 0.4  #: A tail below this share of a stroke's height is a stroke of its own.
BRANCH = 25  #: A longer stroke is a filament of its own.


@dataclass(frozen=True)
class Strokes:
    """Stroke ``k`` is ``points[starts[k]:starts[k + 1]]``, as ``(y, x)`` unbroken by the seam.

    ``filament`` numbers each stroke's filament from 0, and ``main`` tells its spine from its
    branches. ``owner`` is the filament of each pixel of ``skeleton``, or -1.
    """

    points: np.ndarray
    starts: np.ndarray
    filament: np.ndarray
    main: np.ndarray
    skeleton: Skeleton
    owner: np.ndarray


def split_networks(skeleton: Skeleton, scale: float) -> Strokes:
    """Return the filaments of ``skeleton``. ``scale`` is the size of a model pixel."""
    skeleton = skeleton[_without_spurs(skeleton.chains(), SPUR * scale)]
    chains = skeleton.chains()
    hubs, is_arm = _hubs(chains, BRIDGE * scale)
    partner = _pair_arms(skeleton, chains, hubs, ARM * scale)
    pixels, starts = _join(chains.pixels, chains.starts, partner, is_arm)
    points = np.column_stack([skeleton.y[pixels], skeleton.x[pixels]])
    if skeleton.period:
        _unwrap(points[:, 1], starts, skeleton.period)
    cuts = _kinks(points, starts, round(ARM * scale))
    tails = _faint_tails(skeleton.height[pixels], np.union1d(starts, cuts), SPUR * scale)
    cuts = np.union1d(cuts, tails)
    starts = np.union1d(starts, cuts)
    hub_of = np.full(len(skeleton.y), -1, np.int32)
    hub_of[chains.ends.ravel()[hubs >= 0]] = hubs[hubs >= 0]
    crossings = hub_of[pixels]
    crossings[cuts - 1] = crossings[cuts] = hubs.max(initial=0) + 1 + np.arange(len(cuts))
    parent, sizes = _parents(starts, crossings, BRANCH * scale), np.diff(starts)
    main = parent == np.arange(len(parent))
    middle = pixels[starts[:-1] + sizes // 2]
    number = np.zeros(len(parent), np.int32)
    number[np.flatnonzero(main)[np.argsort(middle[main], kind="stable")]] = np.arange(main.sum())
    owner = np.full(len(skeleton.y), -1, np.int32)
    owner[pixels] = number[parent].repeat(sizes)
    return Strokes(points, starts, number[parent], main, skeleton, owner)


def _unwrap(x: np.ndarray, starts: np.ndarray, period: int) -> None:
    """Let columns run on across the seam, with the middle of each stroke staying on the map."""
    turns = np.round(np.diff(x, prepend=0) / period).astype(np.int32).cumsum(dtype=np.int32)
    x -= period * (turns - turns[(starts[:-1] + starts[1:]) // 2].repeat(np.diff(starts)))


def _without_spurs(chains: Chains, limit: float) -> np.ndarray:
    """Return which pixels stay. Each junction loses its shortest spurs, but keeps two arms."""
    degrees = chains.degree[chains.ends]
    short = np.flatnonzero(
        (degrees.min(axis=1) == 1) & (degrees.max(axis=1) > 2) & (chains.sizes <= limit)
    )
    junction = chains.ends[short, degrees[short].argmax(axis=1)]
    order = np.lexsort((chains.sizes[short], junction))
    short, junction = short[order], junction[order]
    rank = np.arange(len(short)) - np.searchsorted(junction, junction)
    doomed = np.zeros(len(degrees), bool)
    doomed[short[rank < chains.degree[junction] - 2]] = True
    keep = np.ones(len(chains.degree), bool)
    keep[chains.pixels[doomed.repeat(chains.sizes)]] = False
    return keep | (chains.degree > 2)


def _hubs(chains: Chains, limit: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the crossing at each chain end (``2 * chain + side``) or -1, and which are arms."""
    ends = chains.ends
    joined = chains.degree[ends] > 2
    nodes, index = np.unique(ends, return_inverse=True)
    short = np.flatnonzero(joined.all(axis=1) & (chains.sizes <= limit))
    short = short[np.argsort(chains.sizes[short], kind="stable")]
    hubs = _merge(index[short], chains.sizes[short], len(nodes), limit)[index]
    bridge = joined.all(axis=1) & (chains.sizes <= limit) & (hubs[:, 0] == hubs[:, 1])
    # A knot with no arms at all would vanish with its bridges.
    bridge &= np.isin(hubs[:, 0], hubs[~bridge])
    return np.where(joined & ~bridge[:, None], hubs, -1).ravel(), ~bridge


@numba.njit(cache=True)
def _merge(pairs: np.ndarray, sizes: np.ndarray, count: int, limit: float) -> np.ndarray:
    """Return each junction's group: ``pairs`` merge in turn while no group outgrows ``limit``."""
    group, extent = np.arange(count), np.zeros(count)
    for k in range(len(pairs)):
        a, b = pairs[k, 0], pairs[k, 1]
        while group[a] != a or group[b] != b:
            a, b = group[a], group[b]
        if a != b and extent[a] + extent[b] + sizes[k] - 1 <= limit:
            group[b], extent[a] = a, extent[a] + extent[b] + sizes[k] - 1
    for k in range(count):
        while group[k] != group[group[k]]:
            group[k] = group[group[k]]
    return group


def _pair_arms(skeleton: Skeleton, chains: Chains, hubs: np.ndarray, arm: float) -> np.ndarray:
    """Return the chain end that continues each chain end, or -1."""
    ends = np.flatnonzero(hubs >= 0)
    ends = ends[np.argsort(hubs[ends], kind="stable")]
    chain, side = np.divmod(ends, 2)
    reach = np.minimum(chains.sizes[chain] - 1, arm)

    def along(share: float) -> np.ndarray:
        steps = np.round(share * reach).astype(int)
        return chains.pixels[chains.starts[chain + side] + np.where(side, -1 - steps, steps)]

    def offset(source: np.ndarray, target: np.ndarray) -> np.ndarray:
        dx = skeleton.x[target] - skeleton.x[source]
        if skeleton.period:
            dx = (dx + skeleton.period // 2) % skeleton.period - skeleton.period // 2
        return dx + 1j * (skeleton.y[target] - skeleton.y[source])

    # Thinning bends an arm where it meets the junction, so the first part is left out.
    near, far = along(0.25), along(1.0)
    inward = offset(far, near)
    height = np.log(np.median([skeleton.height[along(s)] for s in (0.4, 0.7, 1)], axis=0) + 1e-300)
    a, b = _pairs_within(hubs[ends])
    gap = offset(near[a], near[b])
    turns = (inward[a] * -inward[b].conj(), inward[a] * gap.conj(), -inward[b] * gap.conj())
    cost = np.abs(np.angle(np.add(turns, 1e-9))).max(axis=0)
    cost += TURN_PER_BRIGHTNESS * np.minimum(np.abs(height[a] - height[b]), 3)
    bend = np.bincount(hubs[ends])[hubs[ends[a]]] == 2
    allowed = np.flatnonzero((cost < MAX_TURN * (1 + bend)) & (chain[a] != chain[b]))
    best = allowed[np.argsort(cost[allowed], kind="stable")]
    return _match(ends[a[best]], ends[b[best]], len(hubs))


def _pairs_within(groups: np.ndarray, most: int = 24) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of indices, at most ``most`` apart, whose sorted ``groups`` are equal."""
    firsts = [np.flatnonzero(groups[:-gap] == groups[gap:]) for gap in range(1, most + 1)]
    seconds = [first + gap for gap, first in enumerate(firsts, start=1)]
    return np.concatenate(firsts), np.concatenate(seconds)


@numba.njit(cache=True)
def _match(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    partner = np.full(count, -1)
    for k in range(len(first)):
        if partner[first[k]] < 0 and partner[second[k]] < 0:
            partner[first[k]], partner[second[k]] = second[k], first[k]
    return partner


@numba.njit(cache=True)
def _join(
    pixels: np.ndarray, starts: np.ndarray, partner: np.ndarray, is_arm: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels and starts of the strokes that the paired arms form."""
    out, out_starts = np.empty_like(pixels), np.zeros_like(starts)
    waiting = is_arm.copy()
    size = count = 0
    for rings in (False, True):
        for first in range(len(partner)):
            if not waiting[first // 2] or (partner[first] >= 0 and not rings):
                continue
            end = first
            while end >= 0 and waiting[end // 2]:
                low, high = starts[end // 2], starts[end // 2 + 1]
                for k in range(high - low):
                    out[size] = pixels[high - 1 - k if end % 2 else low + k]
                    size += 1
                waiting[end // 2] = False
                end = partner[end ^ 1]
            count += 1
            out_starts[count] = size
    return out[:size], out_starts[: count + 1]


@numba.njit(cache=True)
def _kinks(points: np.ndarray, starts: np.ndarray, arm: int) -> np.ndarray:
    """Return where strokes turn by over `KINK`, as two filaments do that meet at their tips."""
    is_cut = np.zeros(len(points), np.bool_)
    for k in range(len(starts) - 1):
        sharpest, where = KINK, -1
        for at in range(starts[k] + arm, starts[k + 1] - arm):
            ay, ax = points[at, 0] - points[at - arm, 0], points[at, 1] - points[at - arm, 1]
            by, bx = points[at + arm, 0] - points[at, 0], points[at + arm, 1] - points[at, 1]
            turn = abs(np.arctan2(1.0 * (ax * by - ay * bx), 1.0 * (ax * bx + ay * by)))
            if where >= 0 and at > where + arm:
                sharpest, where = KINK, -1
            if turn > sharpest:
                if where >= 0:
                    is_cut[where] = False
                sharpest, where, is_cut[at] = turn, at, True
    return np.flatnonzero(is_cut)


@numba.njit(cache=True)
def _faint_tails(height: np.ndarray, starts: np.ndarray, shortest: float) -> np.ndarray:
    """Return where to cut strokes whose ends run on at under `FAINT` times their median height."""
    is_cut = np.zeros(len(height), np.bool_)
    for k in range(len(starts) - 1):
        first, last = starts[k], starts[k + 1]
        usual = np.median(height[first:last])
        best = run = 0.0
        begin, low, high = first, first, last
        for at in range(first, last):  # the stretch with the most height above the limit
            run += min(height[at], usual) - FAINT * usual
            if run < 0:
                run, begin = 0.0, at + 1
            elif run > best:
                best, low, high = run, begin, at + 1
        if high - low > 2 * shortest:
            is_cut[low] = low - first > shortest
            is_cut[min(high, last - 1)] = last - high > shortest
    return np.flatnonzero(is_cut)


def _parents(starts: np.ndarray, crossings: np.ndarray, limit: float) -> np.ndarray:
    """Return the stroke whose filament each stroke belongs to.

    A short stroke joins the longest that it ends on, if that is twice as long or it is a mere stub.
    """
    sizes = np.diff(starts)
    rank = np.argsort(np.argsort(sizes, kind="stable"))
    longest = np.full(crossings.max(initial=0) + 2, -1)
    at = np.flatnonzero(crossings >= 0)
    np.maximum.at(longest, crossings[at], rank[np.searchsorted(starts, at, "right") - 1])
    met = np.maximum(longest[crossings[starts[:-1]]], longest[crossings[starts[1:] - 1]])
    host = np.argsort(rank)[np.maximum(met, rank)]
    is_branch = (sizes < limit) & ((sizes < sizes[host] / 2) | (sizes < limit / 2))
    parent = np.where(is_branch, host, np.arange(len(sizes)))
    while (parent != parent[parent]).any():
        parent = parent[parent]
    return parent
