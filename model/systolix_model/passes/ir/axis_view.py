"""A tensor of the model file as a transpose and reshape of a layer's output.

Lowering tracks the file's `Reshape` and `Transpose` nodes in these views, so they need no layer
until a consumer requires the elements in a different order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...ops.window import Shape


def drop_batch_axis(shape: Shape) -> Shape:
    """Return `shape` without its first axis, if that has size one."""
    return shape[1:] if shape[:1] == (1,) else shape


def invert_permutation(axes: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


@dataclass(frozen=True, kw_only=True)
class AxisView:
    """The tensor `source` transposed by `axes`, then reshaped to the file's `shape`."""

    source: str
    source_shape: Shape
    axes: Shape
    shape: Shape

    @classmethod
    def from_source(cls, source: str, source_shape: Shape, shape: Shape) -> AxisView:
        axes = tuple(range(len(source_shape)))
        return cls(source=source, source_shape=source_shape, axes=axes, shape=shape)

    @property
    def transposed_shape(self) -> Shape:
        return tuple(self.source_shape[axis] for axis in self.axes)

    @property
    def nontrivial_axes(self) -> list[int]:
        """The members of `axes` that are longer than one, and so affect the element order."""
        return [axis for axis in self.axes if self.source_shape[axis] > 1]

    @property
    def preserves_order(self) -> bool:
        return self.nontrivial_axes == sorted(self.nontrivial_axes)

    def reshape_view(self, shape: Shape) -> AxisView:
        return replace(self, shape=shape)

    def get_axis_groups(self) -> list[list[int]] | None:
        """Return the source axes that each view axis merges, or None if the view splits an axis."""
        remaining, groups = self.nontrivial_axes, []
        for size in self.shape:
            group, merged_size = [], 1
            while merged_size < size:
                group.append(remaining.pop(0))
                merged_size *= self.source_shape[group[-1]]
            if merged_size != size:
                return None
            groups.append(group)
        return groups

    def find_source_axis(self, axis: int) -> int | None:
        """Return the source axis that equals the view's `axis`, if exactly one does."""
        groups = self.get_axis_groups()
        return groups[axis][0] if groups and len(groups[axis]) == 1 else None

    def transpose_view(self, perm: Sequence[int]) -> AxisView | None:
        """Return the view transposed by `perm`, or None if that needs a second source transpose."""
        shape = tuple(self.shape[axis] for axis in perm)
        permuted_axes = [axis for axis in perm if self.shape[axis] > 1]
        if permuted_axes == sorted(permuted_axes):
            return self.reshape_view(shape)
        if (groups := self.get_axis_groups()) is None:
            return None
        order = [axis for view_axis in perm for axis in groups[view_axis]]
        unit_axes = [axis for axis in self.axes if axis not in order]
        return replace(self, axes=(*order, *unit_axes), shape=shape)
