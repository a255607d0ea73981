"""Tasks arranged in dense blocks, so that batched linear algebra wastes little."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from botorch_metakel.errors import as_float, check_finite

# Temporaries are about the size of a block, so this bounds the memory beyond the data.
_BLOCK_ELEMENTS = 2**21
# The longest task of a block has at most this many times the rows of its shortest.
_MAX_PADDING = 1.25


@dataclass(frozen=True)
class Block:
    """b designs, each shared by r tasks. Rows of zeros pad the shorter designs."""

    features: Tensor  # b x n x d
    targets: Tensor  # b x n x r
    tasks: list[int]  # the b * r tasks' positions, design by design
    lengths: list[int]  # the b designs' rows, without padding

    @cached_property
    def moment(self) -> Tensor:
        """y' Phi for each task, `b x r x d`."""
        return self.targets.mT @ self.features

    @cached_property
    def energies(self) -> Tensor:
        """y' y for each task, `b x r`."""
        return self.targets.square().sum(1)


@dataclass
class Design:
    """The features and targets of all tasks, in float64."""

    blocks: list[Block]
    num_points: int
    dtype: torch.dtype = torch.float64
    device: torch.device | None = None

    @property
    def num_tasks(self) -> int:
        return sum(len(block.tasks) for block in self.blocks)

    @classmethod
    def build(
        cls,
        inputs: Sequence[Tensor],
        targets: Sequence[Tensor],
        featurize: Callable[[Tensor], Tensor] = lambda inputs: inputs,
        width: int | None = None,
        share: bool = True,
    ) -> Design:
        """Arrange tasks, computing their features one block at a time.

        Args:
            inputs: m tensors of shape `n_s x k`.
            targets: m tensors of shape `n_s`.
            featurize: Maps `b x n x k` inputs to `b x n x d` features, row by row.
            width: d, if it is not k.
            share: Whether tasks with equal inputs share one design.
        """
        if not inputs:
            return cls([], 0)
        blocks = []
        single = []
        partition = _equal_inputs(inputs) if share else [[s] for s in range(len(inputs))]
        for same in partition:
            if len(same) == 1:
                single += same
            else:
                stacked = torch.stack([targets[s] for s in same], dim=-1).double()
                features = featurize(inputs[same[0]][None].double())
                blocks.append(Block(features, stacked[None], same, [len(stacked)]))
        sizes = [len(y) for y in targets]
        for bucket in _buckets(single, sizes, width or inputs[0].shape[-1]):
            rows = torch.cat([inputs[s] for s in bucket]).double()
            flat = featurize(rows[None])[0]
            y = torch.cat([targets[s] for s in bucket]).double()[:, None]
            lengths = [sizes[s] for s in bucket]
            blocks.append(Block(_pad(flat, lengths), _pad(y, lengths), bucket, lengths))
        return cls(blocks, sum(sizes), inputs[0].dtype, inputs[0].device)

    @classmethod
    def parse(
        cls, features: Tensor | Sequence[Tensor], targets: Tensor | Sequence[Tensor], width: int
    ) -> Design:
        """Check and arrange the arguments of `group_lasso`."""
        if len(features) != len(targets):
            raise ValueError(f"Phi has {len(features)} tasks but y has {len(targets)}.")
        if not (isinstance(features, Tensor) and isinstance(targets, Tensor) and len(features)):
            pairs = [_check_task(s, features[s], targets[s], width) for s in range(len(targets))]
            return cls.build([Phi for Phi, _ in pairs], [y for _, y in pairs])
        first, y = _check_task(0, features[0], targets[0], width)
        m = len(features)
        n = len(y)
        Phi = features.detach()
        Y = targets.detach().double().reshape(m, n, 1)
        if _is_shared(Phi):
            blocks = [Block(Phi[:1].double(), Y.transpose(0, 2), list(range(m)), [n])]
        else:
            step = max(1, _BLOCK_ELEMENTS // (n * width))
            spans = [range(s, min(s + step, m)) for s in range(0, m, step)]
            blocks = [
                Block(part.double(), targets, list(span), [n] * len(span))
                for part, targets, span in zip(Phi.split(step), Y.split(step), spans, strict=True)
            ]
        return cls(blocks, m * n, first.dtype, first.device)

    def subsample(self, step: int) -> Design:
        """About one task in `step`, and one at least from each block, renumbered from zero."""
        blocks = []
        count = 0
        points = 0
        for block in self.blocks:
            targets = block.targets[::step, :, ::step]
            lengths = block.lengths[::step]
            tasks = list(range(count, count + len(lengths) * targets.shape[-1]))
            blocks.append(Block(block.features[::step], targets, tasks, lengths))
            count += len(tasks)
            points += sum(lengths) * targets.shape[-1]
        return Design(blocks, points, self.dtype, self.device)

    def check_finite(self) -> None:
        for block in self.blocks:
            shared = block.targets.shape[-1]
            for position, task in enumerate(block.tasks):
                design, column = divmod(position, shared)
                check_finite(f"Phi of task {task}", block.features[design])
                check_finite(f"y of task {task}", block.targets[design, :, column])


def _check_task(task: int, features: object, targets: object, width: int) -> tuple[Tensor, Tensor]:
    Phi = as_float(features)
    y = as_float(targets)
    if Phi.ndim != 2 or Phi.shape[1] != width or len(Phi) == 0:
        raise ValueError(
            f"Phi of task {task} has shape {tuple(Phi.shape)}; expected n x {width} with n > 0, "
            "one column for each feature in group_sizes."
        )
    if y.shape not in [(len(Phi),), (len(Phi), 1)]:
        raise ValueError(
            f"y of task {task} has shape {tuple(y.shape)}; expected ({len(Phi)},), "
            "one value for each row of its Phi."
        )
    return Phi, y.reshape(-1)


def _is_shared(features: Tensor) -> bool:
    return features.stride(0) == 0 or torch.equal(features, features[:1].expand_as(features))


def _equal_inputs(inputs: Sequence[Tensor]) -> list[list[int]]:
    """Partition the tasks by their inputs."""
    marks = torch.stack([x.sum() + x[0].sum() for x in inputs]).tolist()
    alike: dict[tuple[int, float], list[int]] = defaultdict(list)
    for task, mark in enumerate(marks):
        alike[len(inputs[task]), mark].append(task)
    parts = []
    for first, *others in alike.values():
        same = [first]
        for task in others:
            if torch.equal(inputs[task], inputs[first]):
                same.append(task)
            else:
                parts.append([task])
        parts.append(same)
    return parts


def _buckets(tasks: list[int], sizes: list[int], width: int) -> list[list[int]]:
    """Split tasks into blocks of similar length and bounded size."""
    buckets: list[list[int]] = []
    for task in sorted(tasks, key=sizes.__getitem__):
        size = sizes[task]
        if (
            not buckets
            or size > _MAX_PADDING * sizes[buckets[-1][0]]
            or (len(buckets[-1]) + 1) * size * width > _BLOCK_ELEMENTS
        ):
            buckets.append([])
        buckets[-1].append(task)
    return buckets


def _pad(rows: Tensor, lengths: list[int]) -> Tensor:
    if min(lengths) == max(lengths):
        return rows.reshape(len(lengths), lengths[0], -1)
    return torch.nn.utils.rnn.pad_sequence(list(rows.split(lengths)), batch_first=True)
