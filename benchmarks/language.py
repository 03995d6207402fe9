"""`lm` in optbench's engine, beside a plain script that trains the same model on the same batches.

python -m benchmarks.language novels.txt
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.nn.functional as F
from torch import nn

from optbench.datasets import Folders
from optbench.datasets.uploads import convert
from optbench.engine.environment import prepare_process
from optbench.engine.order import Order
from optbench.engine.resources import Resources
from optbench.engine.stack import Stack
from optbench.plugins import Registry
from optbench.spec.catalog.datasets import UploadOptions
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.limits import Limits
from optbench.spec.plan import make_plan


def linear(inputs, outputs, variance):
    layer = nn.Linear(inputs, outputs)
    layer.weight.data.normal_(std=(variance / inputs) ** 0.5)
    layer.bias.data.zero_()
    return layer


class PlainBlock(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.size = heads, width // heads
        self.before_attention = nn.RMSNorm(width)
        self.q, self.k, self.v = (linear(width, width, 0.33) for _ in range(3))
        self.o = linear(width, width, 0)
        self.before_mlp = nn.RMSNorm(width)
        self.fc, self.proj = linear(width, 4 * width, 0.33), linear(4 * width, width, 0)
        frequencies = (1 / 1024) ** torch.linspace(0, 1, self.size // 4)
        self.frequencies = torch.cat([frequencies, torch.zeros(self.size // 4)])

    def rope(self, x):
        angles = torch.outer(torch.arange(x.shape[1]), self.frequencies)[:, None]
        cos, sin = angles.cos(), angles.sin()
        a, b = F.rms_norm(x, (self.size,)).chunk(2, -1)
        return torch.cat([a * cos + b * sin, b * cos - a * sin], -1)

    def forward(self, x):
        h, shape = self.before_attention(x), (*x.shape[:2], self.heads, self.size)
        q, k, v = (layer(h).view(shape) for layer in (self.q, self.k, self.v))
        q, k, v = (each.transpose(1, 2) for each in (self.rope(q), self.rope(k), v))
        scale = 0.12 * (128 / self.size) ** 0.5
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale)
        x = x + self.o(y.transpose(1, 2).reshape(x.shape))
        return x + self.proj(self.fc(self.before_mlp(x)).relu().square())


class PlainLM(nn.Sequential):
    def __init__(self, vocabulary, layers, width, heads):
        super().__init__(
            nn.Embedding(vocabulary, width),
            nn.RMSNorm(width),
            *(PlainBlock(width, heads) for _ in range(layers)),
            nn.RMSNorm(width),
            linear(width, vocabulary, 0),
        )

    def loss(self, inputs, targets):
        z = self(inputs)
        return F.cross_entropy((15 * z * (z.square() + 225).rsqrt()).flatten(0, 1), targets.ravel())


def plain_run(run, problem):
    """The training losses and the validation loss. Only the batches are the engine's."""
    workload, size = run.workload, run.workload.batch_size
    torch.manual_seed(run.seed)
    model = PlainLM(workload.dataset.vocabulary, **workload.model.options)
    model.to(torch.float64 if workload.precision == "float64" else torch.float32)
    optimizer = torch.optim.AdamW(
        model.parameters(), **run.configuration.hyperparameters, fused=True
    )
    order, losses = Order(problem.train, size, workload.steps_per_epoch, [run.seed]), []
    for step in range(workload.steps):
        optimizer.zero_grad()
        loss = model.loss(*problem.train.__getitems__(order.draw(step)[0, 0].tolist()))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    rows = torch.arange(len(problem.validation))
    with torch.no_grad():
        parts = [part.tolist() for part in rows.split(size)]
        total = sum(model.loss(*problem.validation.__getitems__(p)).item() * len(p) for p in parts)
    return losses, total / len(rows)


def timed(work):
    began = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - began[0], time.process_time() - began[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()
    prepare_process()
    torch.set_num_threads(arguments.threads)
    with TemporaryDirectory() as scratch:
        folder, options = Path(scratch), UploadOptions(format="text", vocabulary=2048)
        info = convert(arguments.text, folder / "new", "text", options, 2**31)
        (folder / "new").rename(folder / f"{info.content}.npz")
        workload = {
            "model": {"name": "lm", "size": "1m"},
            "dataset": {"name": "text", "context": 128, "validation_size": 128, "test_size": 0},
            "batch_size": 16,
            "steps": arguments.steps,
            "eval_every": arguments.steps,
        }
        document = {"workload": workload, "optimizers": [{"name": "adamw", "lr": 1e-3}]}
        run = make_plan(document, Catalog.of(uploads=[info]), Limits())[1][0].spec
        resources = Resources(Folders(None, folder, folder), Registry())
        problem = resources.problem(run.workload, torch.device("cpu"))
        torch.optim.AdamW([torch.zeros(1)])  # Neither side pays for torch's lazy imports.

        def ours():
            stack = Stack([run], "cpu", resources, arguments.threads)
            return [*stack.train(lambda: False)][-1][0].summary["val_loss"]

        for name, work in ("plain script", lambda: plain_run(run, problem)[1]), ("optbench", ours):
            loss, wall, cpu = timed(work)
            print(f"{name:13} validation loss {loss:.5f}  {wall:6.1f} s  {cpu:6.1f} s of CPU")


if __name__ == "__main__":
    main()
