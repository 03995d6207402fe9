"""Optimizers in each style that people publish them in. `OWN_LOOP` is what their loops know."""

import functools
import itertools
import math

import torch
from torch import nn
from torch.optim import Optimizer

import optbench


class _Base(Optimizer):
    def __init__(self, params, lr=0.05):
        super().__init__(params, {"lr": lr})

    @property
    def _params(self):
        return [p for group in self.param_groups for p in group["params"]]

    @property
    def _lr(self):
        return self.param_groups[0]["lr"]

    @torch.no_grad()
    def _descend(self, factor=1.0):
        for p in self._params:
            p -= self._lr * factor * p.grad


class SearchesItself(_Base):
    """Calls backward() on the closure's loss, keeps p.grad, probes, and rebinds p.data."""

    def step(self, closure):
        loss = closure()
        loss.backward()
        grads, starts = [p.grad for p in self._params], [p.data.clone() for p in self._params]
        slope, rate = sum(g.square().sum() for g in grads), 200 * self._lr
        with torch.no_grad():
            for _ in range(20):
                for p, start, g in zip(self._params, starts, grads, strict=True):
                    p.data = start - rate * g
                if closure() <= loss - 0.5 * rate * slope:
                    break
                rate /= 2
        return loss


class ClearsAfterItsClosure(_Base):
    def step(self, closure):
        loss = closure()
        self.zero_grad()
        (loss / 2).backward()
        self._descend()


class AsksAutograd(_Base):
    def step(self, closure):
        for p, g in zip(self._params, torch.autograd.grad(closure(), self._params), strict=True):
            p.data -= self._lr * g


class TakesTheLoss(_Base):
    def step(self, loss):
        self._descend(min(float(loss), 1))


class KeepsItsLastGradient(_Base):
    def step(self):
        for p in self._params:
            p.data -= self._lr * (2 * p.grad - self.state[p].get("last", p.grad))
            self.state[p]["last"] = p.grad


class BetsCoins(_Base):
    """Keeps the first `p.data` without a copy, and rebinds it."""

    def step(self):
        for p in self._params:
            own = self.state[p]
            own["sum"] = own.get("sum", 0) - p.grad
            own["size"] = own.get("size", 1) + p.grad.abs()
            p.data = own.setdefault("start", p.data) + self._lr * own["sum"] / own["size"]


class RefusesAClosure(_Base):
    steps = 0

    def step(self, closure=None):
        self.steps += 1
        assert closure is None, "closures are not supported"
        self._descend(1 / self.steps)


class HasAScheduler(torch.optim.SGD):
    def __init__(self, params, lr=0.05):
        super().__init__(params, lr)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self, lambda step: 0.9**step)

    def step(self):
        super().step()
        self.scheduler.step()


class WantsNames(torch.optim.SGD):
    def __init__(self, named_parameters, lr=0.05):
        pairs = [*named_parameters]
        super().__init__([{"params": p, "lr": lr / len(name)} for name, p in pairs])


class _WantsMarkedGroups(_Base):
    def __init__(self, groups):
        if not all(isinstance(group, dict) and "use_sign" in group for group in groups):
            raise ValueError("each group must say use_sign")
        super().__init__(groups)

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                p -= group["lr"] * (p.grad.tanh() if group["use_sign"] else p.grad)


class WantsMarkedGroups(_WantsMarkedGroups):
    pass


@optbench.optimizer
def wrapped(context, lr=0.05):
    others = [p for role, params in context.roles.items() if role != "weight" for p in params]
    groups = [{"params": context.roles["weight"], "use_sign": True}]
    groups += [{"params": others, "use_sign": False}]
    return _WantsMarkedGroups([group | {"lr": lr / context.steps} for group in groups])


class WantsAProcessGroup(_Base):
    def step(self):
        self._descend(1 / torch.distributed.get_world_size())


class WantsABaseClass(_Base):
    def __init__(self, params, base, lr=0.05):
        super().__init__(params, lr)
        self.inner = base(self.param_groups)


class WaitsForItsHessian(_Base):
    curvature = 1.0

    def update_hessian(self):
        self.curvature = 2.0

    def step(self):
        self._descend(1 / self.curvature)


class HidesItsRate(_Base):
    """Its `lr` is a factor on a rate that it works out."""

    def step(self):
        self.total = getattr(self, "total", 0) + sum(p.grad.square().sum() for p in self._params)
        optbench.log("rate", self._lr / self.total.sqrt())
        self._descend(1 / self.total.sqrt())


class DifferentiatesTwice(_Base):
    def step(self):
        grads = [p.grad for p in self._params]
        products = torch.autograd.grad(grads, self._params, [g.detach() for g in grads])
        for p, product in zip(self._params, products, strict=True):
            p.data -= self._lr * p.grad.detach() / (1 + product.norm())


class WatchesActivations(_Base):
    """Scales each layer's step by its inputs and by its outputs' gradients, as K-FAC does."""

    def __init__(self, model, lr=0.05):
        super().__init__(model.parameters(), lr)
        self.sizes = {}
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                layer.register_forward_hook(self._watch)

    def _watch(self, layer, inputs, output):
        def note(grad):
            size = inputs[0].detach().square().mean() + grad.square().sum()
            self.sizes[layer] = 0.5 * self.sizes.get(layer, 0) + size

        if output.requires_grad:
            output.register_hook(note)

    @torch.no_grad()
    def step(self):
        for layer, size in self.sizes.items():
            layer.weight.grad /= size
        self._descend()


class HooksItsParameters(_Base):
    def __init__(self, params, lr=0.05):
        super().__init__(params, lr)
        for p in self._params:
            p.register_hook(torch.tanh)

    def step(self):
        self._descend()


class HooksThemLate(_Base):
    steps = 0

    def step(self):
        self._descend()
        self.steps += 1
        if self.steps == 4:
            self._params[0].register_hook(torch.tanh)


class KeysById(_Base):
    def __init__(self, params, lr=0.05):
        super().__init__(params, lr)
        self.sums = {}

    @torch.no_grad()
    def step(self):
        for p in self._params:
            total = self.sums.setdefault(id(p), torch.ones_like(p)).addcmul_(p.grad, p.grad)
            p -= self._lr * p.grad / total


class CountsInAClosure(_Base):
    def __init__(self, params, lr=0.05):
        super().__init__(params, lr)
        count = 0

        def factor():
            nonlocal count
            count += 1
            return 1 / math.sqrt(count)

        self.factor = factor

    def step(self):
        self._descend(self.factor())


class CountsInAGenerator(_Base):
    """Its state appears late, and cannot be pickled."""

    def step(self):
        if not hasattr(self, "factors"):
            self.factors = (1 / number for number in itertools.count(1))
        self._descend(next(self.factors))


class CountsOutOfSight(_Base):
    """Its state is in an object that looks as if it had none."""

    def __init__(self, params, lr=0.05):
        super().__init__(params, lr)
        self.count = functools.partial(next, itertools.count(1))

    def step(self):
        self._descend(1 / self.count())


class CountsOnItsClass(_Base):
    count = 0

    def step(self):
        CountsOnItsClass.count += 1
        self._descend(1 / self.count)


OWN_LOOP = {
    "SearchesItself": "calls backward",
    "ClearsAfterItsClosure": "calls backward",
    "AsksAutograd": "calls backward",
    "RefusesAClosure": "takes no closure",
    "HasAScheduler": "takes no closure",
}
