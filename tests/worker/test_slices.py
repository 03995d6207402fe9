import pytest

from optbench.results.progress import RunProgress
from optbench.worker.checkpoints import LARGE_BYTES, slice_seconds, store_checkpoint


class Nowhere:
    def put(self, file, key):
        pass


def checkpoint(tmp_path, size, writing):
    with (path := tmp_path / "saved").open("wb") as file:
        file.truncate(size)
    return store_checkpoint(Nowhere(), path, 1, 1, RunProgress(), writing)


def test_a_slice_grows_until_storing_and_loading_take_three_percent(tmp_path):
    costly = checkpoint(tmp_path, LARGE_BYTES, writing=9)
    assert 9 <= costly.seconds < 15
    assert 2 * costly.seconds / slice_seconds(60, [costly]) == pytest.approx(0.03)


def test_a_busy_moment_does_not_lengthen_a_small_models_slices_or_any_without_end(tmp_path):
    assert slice_seconds(60, [checkpoint(tmp_path, 1000, writing=9), None]) == 60
    assert slice_seconds(60, [checkpoint(tmp_path, LARGE_BYTES, writing=9000)]) == 1800
