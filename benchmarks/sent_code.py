"""From submitting an edited plugin to its first step, on a warm worker that accepts code.

python -m benchmarks.sent_code [--edits 5] [--pause 10]
"""

import argparse
import statistics
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from optbench import Client
from tests.worker.cluster import Cluster

PLUGIN = """\
import time, torch
class Mine(torch.optim.SGD):
    def step(self):
        with open({steps!r}, "a") as log:
            print(time.time(), file=log)
        super().step()
"""
SPEC = {
    "workload": {"model": "mlp", "dataset": "digits", "steps": 20},
    "optimizers": ["Mine"],
    "seeds": 1,
}


def measure(cluster: Cluster, folder: Path, edits: int, pause: float) -> list[float]:
    cluster.start_worker("--accept-code")
    waits, plugin = [], folder / "mine.py"
    with Client(cluster.deployment.url, cluster.deployment.token("ada", "--code")) as client:
        for edit in range(edits):
            plugin.write_text(PLUGIN.format(steps=str(steps := folder / f"steps-{edit}")))
            time.sleep(pause)
            sent_at = time.time()
            client.submit(SPEC, plugins=[plugin]).wait(progress=False)
            waits.append(float(steps.read_text().split()[0]) - sent_at)
    return waits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=5)
    parser.add_argument("--pause", type=float, default=10, help="seconds before each edit is sent")
    asked = parser.parse_args()
    with TemporaryDirectory() as folder, closing(Cluster(folder)) as cluster:
        waits = measure(cluster, Path(folder), asked.edits, asked.pause)
    print(f"submit to first step: median {statistics.median(waits):.2f} s, most {max(waits):.2f} s")


if __name__ == "__main__":
    main()
