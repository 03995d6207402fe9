"""What a run's exception means, with the mends for those that optimizers often meet here."""

import contextlib
import re
import traceback
from itertools import dropwhile
from pathlib import Path

from optbench.results.progress import Outcome

_OURS = str(Path(__file__).parents[1]), contextlib.__file__

CREATE_GRAPH = (
    "If the optimizer differentiates its gradients, add `create_graph: true` to its entry."
)

_BY_SIGN = {
    r"does not require grad|not have been used in the graph|graph a second time": (
        f"{CREATE_GRAPH} Under `torch.no_grad()` the closure is a forward pass alone, "
        "so call it under `torch.enable_grad()` where you need gradients."
    ),
    r"(?i)\b2-?D\b": (
        "If it takes matrices alone, hand the other roles to another optimizer: "
        "groups: {bias: {name: adamw}, norm: {name: adamw}}."
    ),
    r"expected dtype": (
        "It may keep its state in one precision. Give it the workload's, if it has an option for "
        "that, or else train in its own."
    ),
    r"^NotImplementedError": (
        "optbench computes the gradients and then calls step(). Write a subclass whose step() "
        "does the update."
    ),
    r"process group": (
        "A run has one device and no process group. Use the optimizer's class for a single "
        "device, or call `torch.distributed.init_process_group` in the plugin."
    ),
    r"'NoneType' object has no attribute|NoneType.*Tensor|Tensor.*NoneType": (
        "If that is a gradient: a parameter that the loss does not use has none, "
        "and a closure under `torch.no_grad()` computes none."
    ),
}

_WRAPPER = """To wrap it:
@optbench.optimizer
def my_{name}(context, lr=1e-3):
    hidden = context.roles["weight"]
    others = [p for role, params in context.roles.items() if role != "weight" for p in params]
    return {name}([{{"params": hidden}}, {{"params": others}}], lr=lr)  # or whatever it takes
"""


def ask_for_wrapper(error: BaseException, name: str) -> None:
    """Mark the error of a plugin's constructor."""
    error.optbench_hint = _WRAPPER.format(name=re.sub(r"\W", "_", name))  # type: ignore[attr-defined]


def failure_of(error: BaseException) -> Outcome:
    """The traceback from the user's first frame on, and the mend where one is known."""
    # Where a tensor would become infinite, a Python number raises: that is divergence too.
    if isinstance(error, OverflowError) or "without overflow" in str(error):
        return Outcome("diverged", "overflow")
    report = traceback.TracebackException.from_exception(error)
    theirs = dropwhile(lambda frame: frame.filename.startswith(_OURS), report.stack)
    report.stack[:] = [*theirs] or report.stack[-1:]
    mends = [mend for sign, mend in _BY_SIGN.items() if re.search(sign, repr(error))]
    hint = f"To mend it:\n{mends[0]}" if mends else getattr(error, "optbench_hint", "")
    return Outcome("failed", "error", "\n".join(["".join(report.format()), hint]).strip())
