import numpy as np
import torch

from optbench.datasets import load
from optbench.engine.order import Order
from optbench.problems.examples import Cropper
from tests.engine.stacks import resources, runs_of, small

CPU = torch.device("cpu")


def batches_of(seeds, **fields):
    workload = runs_of(small("lenet", **fields), ["adam"])[0].workload
    train = resources().problem(workload, CPU).train
    return Order(train, workload.examples_per_step, workload.steps_per_epoch, seeds), workload


def test_an_epoch_visits_each_example_once_in_an_order_of_its_own():
    batches, _ = batches_of([0, 1], batch_size=16, drop_last=False)

    epochs = [torch.cat([batches.draw(5 * e + s)[0] for s in range(5)], dim=1) for e in range(2)]

    orders = [tuple(order) for epoch in epochs for order in epoch.tolist()]
    assert [sorted(order) for order in orders] == [[*range(72)]] * 4
    assert len(set(orders)) == 4


def test_a_short_last_batch_is_dropped_by_default():
    batches, _ = batches_of([0], batch_size=16)

    assert {batches.draw(step).shape[2] for step in range(10)} == {16}


def test_a_seeds_batches_do_not_depend_on_its_neighbours():
    augmented = {"name": "pictures", "augment": True}
    (alone, _), (among, _) = (batches_of(s, dataset=augmented) for s in ([7], [3, 3, 7, 7]))

    assert torch.equal(alone.draw(20)[:, 0], among.draw(20)[:, 1])
    assert alone.draw(20)[1].any()


def test_inputs_are_standardised_with_the_training_sets_statistics():
    batches, workload = batches_of([0], batch_size="full")
    data = load(workload.dataset, resources().folders, resources().plugins.dataset("pictures"))
    images = data.train.inputs.astype(np.float64)

    inputs, targets = resources().problem(workload, CPU).train.take(*batches.draw(0)[:, 0])

    each_channel = {"axis": (0, 2, 3), "keepdims": True}
    expected = (images - images.mean(**each_channel)) / images.std(**each_channel)
    np.testing.assert_allclose(inputs, expected, atol=1e-5)
    np.testing.assert_array_equal(targets, data.train.targets)


def test_augmentation_offers_every_crop_of_the_padded_image_and_its_mirror_image():
    image = np.arange(1, 1 + 2 * 9 * 11, dtype=np.uint8).reshape(2, 9, 11)
    padded = np.pad(image, [(0, 0), (4, 4), (4, 4)])
    crops = [padded[:, y : y + 9, x : x + 11] for y in range(9) for x in range(9)]
    cropper = Cropper((9, 11), CPU, shift=4)
    copies = torch.tensor(image).expand(cropper.choices, -1, -1, -1)

    offered = cropper(copies, torch.arange(cropper.choices)).numpy()

    expected = crops + [crop[:, :, ::-1] for crop in crops]
    assert sorted(x.tobytes() for x in offered) == sorted(x.tobytes() for x in expected)
