"""Lossless packing of trees into bytes.

A tree is stored in pre-order: a split, its left subtree, then its right subtree. A split stores the leaf
count of its left subtree, which determines the right subtree's offset and whether each child is a leaf.

A threshold can need 25 bits, but those of one feature lie close together. A split therefore refers to an
*input*, which is a feature minus a base, and stores only the threshold's offset from that base.

A leaf is a few *votes*, each a score for one class, in the smallest of the three `LeafTable` encodings.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.classifiers.tree_ensemble import TreeEnsemble
from ethotag.edge.features.definition import CLASSIFIER_INPUT_MAX
from ethotag.edge.kernel.c_backend.syntax import compute_table_size_bytes
from ethotag.edge.signals.samples import Ints
from ethotag.edge.system.arithmetic import ceil_div

# Each input costs stack and time, so there are at most this many more of them than features.
_MAX_EXTRA_INPUTS = 96
_INPUT_BYTES = 5
# With this many bits one base serves any feature.
_MAX_THRESHOLD_BITS = (2 * CLASSIFIER_INPUT_MAX + 1).bit_length()
# Each vote stored in a leaf record takes a line of code.
_MAX_INLINE_VOTES = 16


def _count_bits(numbers: Ints) -> int:
    return max(int(numbers.max(initial=0)).bit_length(), 1)


def _find_covering_bases(keys: Ints, bits: int, limit: int) -> Ints | None:
    """Cover the sorted `keys` with the fewest intervals of ``2**bits``. Return None if over `limit`."""
    bases: list[int] = []
    row = 0
    while row < len(keys):
        if len(bases) == limit:
            return None
        bases.append(keys[row])
        row = int(keys.searchsorted(keys[row] + (1 << bits)))
    return np.array(bases or [0], np.int64)


class BitPackedRecords:
    """Rows of unsigned fields, each row packed into whole bytes, lowest bit first."""

    def __init__(self, columns: Sequence[Ints]) -> None:
        self._columns = columns
        widths = [_count_bits(column) for column in columns]
        self.row_bytes = ceil_div(sum(widths), 8)
        self.total_bytes = self.row_bytes * len(columns[0])
        self.fields: list[tuple[int, int]] = []
        """Each field's bit offset and width. No field spans more than four bytes."""
        start, spare_bits = 0, 8 * self.row_bytes - sum(widths)
        for bits in widths:
            # Padding to a byte boundary makes this field and the next faster to read.
            padding = -(start + bits) % 8
            if padding > spare_bits:
                padding = 0
            self.fields.append((start, bits + padding))
            start, spare_bits = start + bits + padding, spare_bits - padding

    def pack_rows(self) -> NDArray[np.uint8]:
        bit_planes = [
            (column >> bit & 1).astype(bool)
            for column, (_, bits) in zip(self._columns, self.fields, strict=True)
            for bit in range(bits)
        ]
        return np.packbits(np.column_stack(bit_planes), axis=1, bitorder="little")


@dataclass(frozen=True)
class LeafTable:
    """The packed leaves. The record fields depend on `encoding`:

    - ``run``: the scores of consecutive classes, from the tree's entry in ``first_class`` on.
    - ``pairs``: a class and then its score, several times.
    - ``shared``: where the leaf's votes start in ``vote_class`` and ``vote_score``. Equal leaves share them.

    A score in a record is stored as an offset from `lowest_score`.
    """

    encoding: str
    records: BitPackedRecords
    lowest_score: int = 0
    tables: dict[str, Ints] = field(default_factory=dict)

    @property
    def total_bytes(self) -> int:
        return self.records.total_bytes + sum(map(compute_table_size_bytes, self.tables.values()))


def _iter_leaf_encodings(trees: TreeEnsemble) -> Iterator[LeafTable]:
    scores, tree_indices = trees.leaf_scores, trees.get_tree_indices()[1]
    class_count, lowest = scores.shape[1], int(scores.min())
    has_vote = scores != 0

    tree_has_class = np.zeros((len(trees.roots), class_count), bool)
    rows, classes = np.nonzero(has_vote)
    tree_has_class[tree_indices[rows], classes] = True
    first, stop = tree_has_class.argmax(axis=1), class_count - tree_has_class[:, ::-1].argmax(axis=1)
    run_length = int((stop - first)[tree_has_class.any(axis=1)].max(initial=1))
    if run_length <= _MAX_INLINE_VOTES:
        first = np.minimum(first, class_count - run_length)
        inline_scores = np.take_along_axis(scores, first[tree_indices, None] + np.arange(run_length), axis=1)
        yield LeafTable(
            "run",
            BitPackedRecords(list(inline_scores.T - lowest)),
            lowest,
            {"first_class": first} if first.any() else {},
        )

    max_votes = int(has_vote.sum(axis=1).max(initial=1))
    if max_votes <= _MAX_INLINE_VOTES:
        voted_classes = np.argsort(~has_vote, axis=1, kind="stable")[:, :max_votes]
        pairs = zip(
            voted_classes.T, np.take_along_axis(scores, voted_classes, axis=1).T - lowest, strict=True
        )
        yield LeafTable("pairs", BitPackedRecords([column for pair in pairs for column in pair]), lowest)

    as_bytes = np.ascontiguousarray(scores, np.int16).view(f"V{2 * class_count}").ravel()
    _, distinct, distinct_indices = np.unique(as_bytes, return_index=True, return_inverse=True)
    is_stored = has_vote[distinct]
    is_stored[~is_stored.any(axis=1), 0] = True
    rows, classes = np.nonzero(is_stored)
    has_next = np.append(rows[1:] == rows[:-1], False)
    tables = {"vote_class": classes << 1 | has_next, "vote_score": scores[distinct[rows], classes]}
    yield LeafTable("shared", BitPackedRecords([rows.searchsorted(distinct_indices)]), tables=tables)


def _encode_splits(trees: TreeEnsemble, left_leaves: Ints) -> tuple[BitPackedRecords, dict[str, Ints]]:
    """Return (input, threshold, left leaf count) records, and the tables that define the inputs."""
    lowest = -CLASSIFIER_INPUT_MAX - 1
    # The feature index is in the key's high bits, so that different features never share a base.
    keys = trees.feature << 32 | trees.threshold.clip(lowest, CLASSIFIER_INPUT_MAX) - lowest
    distinct, limit = np.unique(keys), len(np.unique(trees.feature)) + _MAX_EXTRA_INPUTS
    other_bits = _count_bits(left_leaves)
    choices = []
    for bits in range(_MAX_THRESHOLD_BITS, 0, -1):
        bases = _find_covering_bases(distinct, bits, limit)
        if bases is None:
            break
        row_bytes = ceil_div((len(bases) - 1).bit_length() + bits + other_bits, 8)
        choices.append((row_bytes * len(keys) + _INPUT_BYTES * len(bases), bases))
    _, bases = min(choices, key=lambda choice: choice[0])
    inputs = bases.searchsorted(keys, "right") - 1
    tables = {"input_feature": bases >> 32, "input_base": (bases & 0xFFFFFFFF) + lowest}
    return BitPackedRecords([inputs, keys - bases[inputs], left_leaves]), tables


class TreeLayout:
    """The packed form of an ensemble. `tables` holds the auxiliary arrays by their names in C."""

    def __init__(self, trees: TreeEnsemble) -> None:
        self._trees, self._levels = trees, trees.get_splits_by_depth()
        self._leaf_counts = leaf_counts = trees.allocate_node_array() + 1
        for level in reversed(self._levels):
            leaf_counts[level] = leaf_counts[trees.left[level]] + leaf_counts[trees.right[level]]
        self.splits, inputs = _encode_splits(trees, leaf_counts[trees.left])
        self.leaves = min(_iter_leaf_encodings(trees), key=lambda leaves: leaves.total_bytes)
        self.tables = {"base_scores": trees.base_scores, "tree_leaves": leaf_counts[trees.roots]}
        self.tables |= inputs | self.leaves.tables
        self._node_bytes = self.splits.total_bytes + self.leaves.records.total_bytes

    @property
    def total_bytes(self) -> int:
        return self._node_bytes + sum(map(compute_table_size_bytes, self.tables.values()))

    def pack_nodes(self) -> NDArray[np.uint8]:
        trees, leaf_counts, split_bytes = self._trees, self._leaf_counts, self.splits.row_bytes
        pair_bytes = split_bytes + self.leaves.records.row_bytes
        tree_bytes = leaf_counts[trees.roots] * pair_bytes - split_bytes
        offsets = np.empty_like(leaf_counts)
        offsets[trees.roots] = tree_bytes.cumsum() - tree_bytes
        for level in self._levels:
            offsets[trees.left[level]] = offsets[level] + split_bytes
            offsets[trees.right[level]] = offsets[level] + leaf_counts[trees.left[level]] * pair_bytes
        packed = np.empty(self._node_bytes, np.uint8)
        split_offsets, leaf_offsets = np.split(offsets, [len(trees.feature)])
        for records, starts in ((self.splits, split_offsets), (self.leaves.records, leaf_offsets[::-1])):
            packed[starts[:, None] + np.arange(records.row_bytes)] = records.pack_rows()
        return packed
