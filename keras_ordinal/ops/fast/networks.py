"""Sorting and ranking a short list of tensors, element by element, without a branch."""

from collections.abc import Callable, Iterator, Sequence

from keras import ops

from keras_ordinal._types import Tensor

Exchange = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def stages(length: int) -> Iterator[tuple[int, int, int]]:
    """Yield Batcher's merge exchange sort (Knuth, TAOCP 5.2.2, Algorithm M).

    In a stage (start, run, distance), every other `run` of cells from `start` on is compared with
    the cells that lie `distance` further.
    """
    top = 1 << max((length - 1).bit_length() - 1, 0)
    run = top
    while run:
        span, start, distance = top, 0, run
        while distance:
            yield start, run, distance
            span, start, distance = span // 2, run, span - run
        run //= 2


def comparators(length: int) -> Iterator[tuple[int, int]]:
    """Yield the same network pair by pair."""
    for start, run, distance in stages(length):
        yield from ((i, i + distance) for i in range(length - distance) if i & run == start)


def select_exchange(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Order a pair by selection, which loses no NaN and which XLA compiles best."""
    in_order = a > b
    return ops.where(in_order, a, b), ops.where(in_order, b, a)


def max_min_exchange(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Order a pair in the two operations that are quickest one at a time."""
    # A runtime that returns its second argument on a NaN keeps both values this way round.
    return ops.maximum(a, b), ops.minimum(b, a)


def sort(cells: Sequence[Tensor], exchange: Exchange) -> list[Tensor]:
    """Return the largest value of `cells` at each position, then the second largest, and so on."""
    ordered = list(cells)
    for i, j in comparators(len(ordered)):
        ordered[i], ordered[j] = exchange(ordered[i], ordered[j])
    return ordered


def rank(cells: Sequence[Tensor], dtype: str = "int32") -> list[Tensor]:
    """Return how many cells outrank each cell. Of two equal cells the earlier one wins."""
    # Start as if every later cell won, so that one comparison settles both cells of a pair.
    # For 5, 7, 5 that is 2, 1, 0. Then the first and the second each beat the last: 1, 0, 2.
    zero = ops.zeros_like(cells[0], dtype=dtype)
    ranks = [zero + later for later in reversed(range(len(cells)))]
    for i in range(len(cells)):
        for j in range(i):
            earlier_wins = ops.cast(cells[j] >= cells[i], dtype)
            ranks[i], ranks[j] = ranks[i] + earlier_wins, ranks[j] - earlier_wins
    return ranks


def choose(index: Tensor, options: Sequence[Tensor]) -> Tensor:
    """Return `options[index]` element by element. For a few options this beats a gather.

    Of a, b, c, d, the index 2 keeps a and c by its lowest bit, and then c by the next.
    """
    bit = 1
    while len(options) > 1:
        is_set = ops.not_equal(ops.bitwise_and(index, bit), 0)
        pairs = [options[i : i + 2] for i in range(0, len(options), 2)]
        options = [ops.where(is_set, p[1], p[0]) if len(p) == 2 else p[0] for p in pairs]
        bit *= 2
    return options[0]
