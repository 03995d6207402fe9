"""AutoSGM's coefficients for a stack, kept on the device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from optbench.optim.lowpass import Debiasing, fixed_gains
from optbench.spec.catalog.hyperparameters import AutoSGM as Settings


class GainColumns:
    """Every run's gains as [runs, 1] columns, computed in float64 and refreshed in place."""

    def __init__(self, settings: Sequence[Settings], like: Tensor) -> None:
        table = torch.tensor([Debiasing.of(s) for s in settings], dtype=torch.float64)
        table = table.T.contiguous().unsqueeze(2).to(like.device)
        self._debiasing, self._betas = Debiasing(*table), table[:2]
        self._one = table.new_ones(())
        self.steps = table.new_zeros(())
        # βi^t and βe^t, as running products: `pow` rounds differently in different rows.
        self.powers = torch.ones_like(self._betas)

        fixed = [fixed_gains(s) for s in settings]
        varying = self._debiasing.gains(*self.powers)
        self._varying = like.new_empty(len(varying), len(settings), 1)
        self.columns = {name: like.new_tensor([[row[name]] for row in fixed]) for name in fixed[0]}
        self.columns |= zip(varying, self._varying, strict=True)

    def advance(self) -> None:
        self.steps.add_(self._one)
        settled = self._one - self.powers.mul_(self._betas)
        self._varying.copy_(torch.stack(list(self._debiasing.gains(*settled.unbind()).values())))
