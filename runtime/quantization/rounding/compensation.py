"""Error-compensating rounding of a layer's weights, as in GPTQ.

The weights of one input are rounded at a time. Those of the inputs that are left then change so
as to undo the error, as far as these inputs are correlated with that one.
"""

from __future__ import annotations

from math import ceil, prod

import torch
from torch.nn.utils.rnn import pad_sequence

from tosagen.pytorch.graphs.onednn import products_of_rows
from tosagen.quantization.observe.samples import MIN_SAMPLES
from tosagen.quantization.observe.statistics import row_weights
from tosagen.quantization.rounding.weights import Rounded

_BLOCK = 64
"""This many inputs are rounded before their errors reach the rest, in one matrix product."""
_BAND = 256
"""A matrix product is fast once it has about this many rows, and sums a few times as many terms."""
_MIN_DAMPING = 0.01
_KEPT = 256
"""About so many rows of the first samples show how far the rounding is fitted to them."""
_STAGES = 8
"""Each input has its own regression, but so many groups of them share one leverage."""
_WINDOWS = 4
"""A large image gives about this many windows for each of a filter's weights."""


class Moments:
    """The sums of the products of a layer's inputs, pair by pair."""

    def __init__(
        self, channels: int, kernel: tuple[int, ...] = (), dilation: tuple[int, ...] = ()
    ) -> None:
        size = channels * prod(kernel)
        self._sums, self._count = torch.zeros(size, size), 0
        self._pending: list[torch.Tensor] = []
        self._kept: list[torch.Tensor] = []
        self._kernel, self._dilation = kernel, dilation * len(kernel)

    def observe(self, x: torch.Tensor) -> None:
        """No row counts for more than a median one, or all errors would go to the usual rows."""
        rows = (self._windows(x) if self._kernel else x).reshape(-1, len(self._sums))
        self._pending.append(rows * row_weights(rows.square().sum(1)).sqrt_()[:, None])
        if self._count < _KEPT and len(rows):
            self._kept.append(self._pending[-1][:: len(rows) // _KEPT or 1].clone())
        self._count += len(rows)
        if sum(map(len, self._pending)) >= 4 * _BAND:
            self._add_pending()

    def _add_pending(self) -> None:
        """The sums are symmetric, so only the bands from the diagonal on are kept."""
        if any(map(len, self._pending)):
            columns, self._pending = torch.cat([rows.T for rows in self._pending], 1), []
            for at in range(0, len(self._sums), _BAND):
                band = products_of_rows(columns[at : at + _BAND], columns[at:])
                self._sums[at : at + _BAND, at:] += band

    def _windows(self, x: torch.Tensor) -> torch.Tensor:
        """Some of a convolution's windows that need no padding, with its filters' axes last."""
        rank = len(self._kernel)
        step = ceil((x.shape[-rank:].numel() / len(self._sums) / _WINDOWS) ** (1 / rank))
        for size, gap in zip(self._kernel, self._dilation, strict=False):
            if x.shape[-rank] <= (size - 1) * gap:
                return x[:0]
            x = x.unfold(-rank, (size - 1) * gap + 1, step)[..., ::gap]
        return x.movedim(-2 * rank - 1, -rank - 1)

    def powers(self) -> torch.Tensor:
        """Each input's sum of squares, which says how much its weights' errors matter."""
        self._add_pending()
        powers = self._sums.diagonal()
        return powers + _MIN_DAMPING * powers.mean()

    def round(self, weight: torch.Tensor, nearest: Rounded, largest: int) -> Rounded:
        """Round with the scales of `nearest`, which is kept if the inputs allow nothing better."""
        sizes = self.powers().sqrt()  # An input that was seldom seen must not take large changes.
        order = sizes.argsort(descending=True, stable=True)
        sizes = torch.where(sizes > 0, sizes, 1)[order]
        upper, backwards = self._sums.triu(), sizes.flip(0)
        sums = (upper + upper.T).index_select(0, order.flip(0)).index_select(1, order.flip(0))
        correlations = sums.div_(backwards).div_(backwards[:, None])
        # The fewer the samples, the more of each correlation is chance.
        damping = max(_MIN_DAMPING, len(sizes) / max(self._count, 1))
        correlations.diagonal().fill_(1 + damping)
        factor, failed = torch.linalg.cholesky_ex(correlations)
        if failed or not factor.sum().isfinite():
            return nearest
        # Entry [j, k] is how far the weights of input k make up for a change in those of j < k.
        shares = factor.flip(0, 1).mul_(sizes[:, None])
        shares /= shares.diagonal().clone()
        exact = (weight / nearest.scales).flatten(1).T[order].contiguous()
        errors = torch.empty_like(exact)
        for start in range(0, len(exact), _BLOCK):
            block = slice(start, start + _BLOCK)
            wanted = torch.addmm(exact[block], shares[:start, block].T, errors[:start])
            near = shares[block, block].T.contiguous()
            for at, row in enumerate(wanted):
                row.addmv_(errors[start : start + at].T, near[at, :at])
                torch.sub(
                    exact[start + at],
                    row.round_().clamp_(-largest, largest),
                    out=errors[start + at],
                )
        codes = (exact - errors).round_().to(nearest.codes.dtype)[order.argsort()]
        optimism = self._optimism(factor, backwards, order.flip(0))
        return Rounded(codes.T.contiguous().view(weight.shape), nearest.scales, optimism)

    def _optimism(self, factor: torch.Tensor, sizes: torch.Tensor, order: torch.Tensor) -> float:
        """The noise that a sample would have if it had been left out, over the noise that it has.

        A weight's error reaches the output through the part of its input that the later inputs do
        not predict. That is the residual of a regression, so leaving rows out needs no new fit.
        A model may read a sample's rows or their sum, so the worse of the two counts.
        """
        most = ceil(self._count / MIN_SAMPLES)  # One large sample is left out in parts.
        parts = [part for rows in self._kept for part in rows.split(most)]
        if not parts:
            return 1.0
        rows = pad_sequence(parts, batch_first=True)[..., order] / sizes
        whitened = torch.linalg.solve_triangular(factor, rows.flatten(0, 1).T, upper=False)
        blocks = whitened.T.view_as(rows).chunk(_STAGES, -1)
        unexplained, powers = torch.eye(rows.shape[1]), torch.zeros(2, 2)
        for block, scales in zip(blocks, (factor.diagonal() * sizes).chunk(_STAGES), strict=True):
            leverage, seen = block @ block.mT, block * scales
            root = torch.linalg.cholesky_ex(unexplained - leverage / 2).L
            both = torch.stack([seen, torch.cholesky_solve(seen, root)])
            powers += torch.stack([x.square().flatten(1).sum(1) for x in (both, both.sum(2))], 1)
            unexplained = unexplained - leverage
        return float((powers[1] / powers[0]).nan_to_num(1.0, 1.0).max())
