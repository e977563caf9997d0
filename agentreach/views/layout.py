"""Place a directed graph's boxes in rows, top to bottom, and route its edges between them.

An edge passes through a slot of its own in every row that it crosses, and its label sits in one of
them, so nothing overlaps. Boxes take the even rows and labels the odd ones.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean

GAP, ROW_GAP, MARGIN = 22.0, 18.0, 12.0
SWEEPS = 8

Size = tuple[float, float]
Point = tuple[float, float]


@dataclass(eq=False)
class Slot:
    width: float
    height: float
    row: int = 0
    x: float = 0.0
    """Of its centre, as is `y`."""
    y: float = 0.0
    above: list[Slot] = field(default_factory=list)
    below: list[Slot] = field(default_factory=list)
    room: float = 0.0
    """Kept free on each side, for a loop."""


@dataclass
class Route:
    points: list[Point]
    """From the source to the target. Between two points it leaves and arrives upright."""
    label: Slot
    is_loop: bool = False


@dataclass
class Layout:
    boxes: dict[str, Slot]
    routes: list[Route]
    width: float
    height: float


def lay_out(sizes: dict[str, Size], edges: Sequence[tuple[str, str, Size]]) -> Layout:
    """Each edge comes with the size of its label. No two join the same boxes the same way."""
    boxes = {name: Slot(*size) for name, size in sizes.items()}
    upward = _closing_a_cycle(list(sizes), [(a, b) for a, b, _ in edges if a != b])
    downward = [(b, a) if (a, b) in upward else (a, b) for a, b, _ in edges]
    _assign_rows(boxes, [(a, b) for a, b in downward if a != b])
    chains = [_chain(boxes[a], boxes[b], e[2]) for (a, b), e in zip(downward, edges, strict=True)]
    rows: defaultdict[int, list[Slot]] = defaultdict(list)
    for slot in [*boxes.values(), *(slot for chain in chains for slot in chain[1:-1])]:
        rows[slot.row].append(slot)
    ordered = [rows[number] for number in sorted(rows)]
    _untangle(ordered)
    width, height = _place(ordered)
    routes = [
        _loop(boxes[a], size) if a == b else _route(chain, (a, b) in upward)
        for (a, b, size), chain in zip(edges, chains, strict=True)
    ]
    return Layout(boxes, routes, width, height)


def _closing_a_cycle(names: list[str], edges: list[tuple[str, str]]) -> set[tuple[str, str]]:
    following = defaultdict(list)
    for source, target in edges:
        following[source].append(target)
    is_open: dict[str, bool] = {}
    closing = set()
    for root in names:
        path = [] if root in is_open else [(root, iter(following[root]))]
        while path:
            name, targets = path[-1]
            is_open[name] = True
            if (step := next(targets, None)) is None:
                is_open[path.pop()[0]] = False
            elif step not in is_open:
                path.append((step, iter(following[step])))
            elif is_open[step]:
                closing.add((name, step))
    return closing


def _assign_rows(boxes: dict[str, Slot], edges: list[tuple[str, str]]) -> None:
    before: dict[str, list[str]] = {name: [] for name in boxes}
    after = defaultdict(list)
    for source, target in edges:
        before[target].append(source)
        after[source].append(target)
    for name in TopologicalSorter(before).static_order():
        boxes[name].row = max((boxes[source].row + 2 for source in before[name]), default=0)
    for name in boxes:
        if not before[name] and after[name]:
            boxes[name].row = min(boxes[target].row for target in after[name]) - 2


def _chain(top: Slot, bottom: Slot, label: Size) -> list[Slot]:
    if top is bottom:
        top.room = label[0] + 34
        return []
    between = [Slot(2, 0, row) for row in range(top.row + 1, bottom.row)]
    between[0].width, between[0].height = max(label[0], 2), label[1]
    chain = [top, *between, bottom]
    for upper, lower in pairwise(chain):
        upper.below.append(lower)
        lower.above.append(upper)
    return chain


def _untangle(rows: list[list[Slot]]) -> None:
    """Sort each row by where its neighbours are, settle between them, then straighten."""
    for row in rows:
        _spread(row, [0.0] * len(row))
    for sweep in range(2 * SWEEPS + 1):
        downwards = sweep % 2 == 0
        for row in rows if downwards else rows[::-1]:
            wishes = {}
            for slot in row:
                one_side = slot.above if downwards else slot.below
                near = slot.above + slot.below if SWEEPS <= sweep < 2 * SWEEPS else one_side
                wishes[slot] = fmean(other.x for other in near) if near else slot.x
            if sweep < SWEEPS:
                row.sort(key=wishes.__getitem__)
            _spread(row, [wishes[slot] for slot in row])


def _spread(row: list[Slot], wishes: list[float]) -> None:
    """As near to the wishes as their order and widths allow, by pooling neighbours that clash."""
    offsets = [0.0]
    for left, right in pairwise(row):
        offsets.append(offsets[-1] + (left.width + right.width) / 2 + left.room + GAP)
    pools: list[tuple[float, int]] = []
    for wish, offset in zip(wishes, offsets, strict=True):
        total, count = wish - offset, 1
        while pools and pools[-1][0] / pools[-1][1] > total / count:
            earlier = pools.pop()
            total, count = total + earlier[0], count + earlier[1]
        pools.append((total, count))
    starts = [total / count for total, count in pools for _ in range(count)]
    for slot, start, offset in zip(row, starts, offsets, strict=True):
        slot.x = start + offset


def _place(rows: list[list[Slot]]) -> Size:
    slots = [slot for row in rows for slot in row]
    left = min((slot.x - slot.width / 2 for slot in slots), default=0.0) - MARGIN
    top = MARGIN
    for row in rows:
        height = max(slot.height for slot in row)
        for slot in row:
            slot.x, slot.y = slot.x - left, top + height / 2
            if not (slot.height or slot.row % 2):
                slot.height = height
        # An edge that goes far sideways needs height, or its direction is lost.
        sideways = max(
            (abs(low.x - left - slot.x) for slot in row for low in slot.below), default=0
        )
        top += height + ROW_GAP + min(sideways / 6, 40)
    right = max((slot.x + slot.width / 2 + slot.room for slot in slots), default=0.0)
    return right + MARGIN, top - ROW_GAP + MARGIN


def _route(chain: list[Slot], upward: bool) -> Route:
    top, *between, bottom = chain
    points = [(_port(top, top.below, between[0]), top.y + top.height / 2)]
    for slot in between:
        points += [(slot.x, slot.y - slot.height / 2), (slot.x, slot.y + slot.height / 2)]
    points.append((_port(bottom, bottom.above, between[-1]), bottom.y - bottom.height / 2))
    return Route(points[::-1] if upward else points, between[0])


def _port(box: Slot, neighbours: list[Slot], own: Slot) -> float:
    """Edges meet a box side by side, in the order that they come from."""
    place = sum(other.x < own.x for other in neighbours)
    return box.x + box.width * ((place + 1) / (len(neighbours) + 1) - 0.5)


def _loop(box: Slot, label: Size) -> Route:
    side = box.x + box.width / 2
    slot = Slot(*label, x=side + 32 + label[0] / 2, y=box.y)
    return Route([(side, box.y - 10), (side, box.y + 10)], slot, is_loop=True)
