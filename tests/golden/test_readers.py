"""The data sets that are too large for a trajectory: what their readers make of small files."""

import hashlib
import struct

import numpy as np
import pytest

from optbench.datasets import stored
from optbench.datasets.sources import SOURCES
from optbench.spec.revisions import revision

EXAMPLES = 7
# By data set and revision. Add a line with each new revision, and change none.
CONTENT = {
    ("mnist", 1): "e2bc8a6ada685944e2d77493d4f980bd",
    ("fashion_mnist", 1): "e2bc8a6ada685944e2d77493d4f980bd",
    ("cifar100", 1): "c805e52f37b64446cc1b5e77275dd514",
}


def file_named(name):
    def noise(*shape):
        return np.frombuffer(hashlib.shake_128(name.encode()).digest(np.prod(shape)), np.uint8)

    if "images" in name:
        return struct.pack(">4I", 2051, EXAMPLES, 28, 28) + noise(EXAMPLES, 28, 28).tobytes()
    if "labels" in name:
        return struct.pack(">2I", 2049, EXAMPLES) + (noise(EXAMPLES) % 10).tobytes()
    return (noise(EXAMPLES, 2 + 3 * 32 * 32) % 100).tobytes()


@pytest.mark.parametrize("name", sorted({name for name, _ in CONTENT}))
def test_a_reader_gives_what_its_declared_revision_gave(name, tmp_path):
    layout = SOURCES[name].layouts[0]
    content = stored.write(layout.decode(map(file_named, layout.checksums)), tmp_path / name)
    assert content == CONTENT.get((name, revision(f"dataset/{name}"))), "raise its revision"
