"""The mends for errors that optimizers often meet here, to follow their tracebacks."""

import re

CREATE_GRAPH = (
    "If the optimizer differentiates its gradients, add `create_graph: true` to its entry."
)

_BY_SIGN = {
    r"does not require grad|not have been used in the graph|graph a second time": (
        f"{CREATE_GRAPH} Under `torch.no_grad()` the closure is a forward pass alone, "
        "so call it under `torch.enable_grad()` where you need gradients."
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

_WRAPPER = """

To wrap it:
@optbench.optimizer
def my_{name}(model, context, lr=1e-3):
    hidden = context.roles["weight"]
    others = [p for role, params in context.roles.items() if role != "weight" for p in params]
    return {name}([{{"params": hidden}}, {{"params": others}}], lr=lr)  # or whatever it takes
"""


def ask_for_wrapper(error: BaseException, name: str) -> None:
    """Mark the error of a plugin's constructor."""
    error.optbench_hint = _WRAPPER.format(name=re.sub(r"\W", "_", name))  # type: ignore[attr-defined]


def hint_for(error: BaseException) -> str:
    mends = (
        f"\nTo mend it:\n{mend}" for sign, mend in _BY_SIGN.items() if re.search(sign, str(error))
    )
    return next(mends, None) or getattr(error, "optbench_hint", "")[1:]
