"""Images in one folder for each class: images/cats/1.png, images/dogs/1.png. Needs Pillow."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import Dataset, random_split

import optbench

FOLDER = Path(__file__).with_name("images")


class Images(Dataset):
    def __init__(self, folder):
        self.files = sorted(folder.glob("*/*.png"))
        self.classes = sorted({file.parent.name for file in self.files})

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        file = self.files[index]
        with Image.open(file) as image:
            pixels = torch.tensor(np.array(image.convert("RGB").resize((16, 16)))) / 255
        return pixels.permute(2, 0, 1), self.classes.index(file.parent.name)


def accuracy(model, batches):
    right = torch.cat([model(images).argmax(1) == labels for images, labels in batches])
    return {"accuracy": right.float().mean()}


@optbench.problem
def image_folder(channels: int = 8):
    images = Images(FOLDER)
    train, validation, test = random_split(images, [0.7, 0.15, 0.15])
    return optbench.Problem(
        model=lambda: nn.Sequential(
            nn.Conv2d(3, channels, 3, stride=2),
            nn.BatchNorm2d(channels),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(channels * 7 * 7, len(images.classes)),
        ),
        train=train,
        validation=validation,
        test=test,
        loss=lambda model, batch: F.cross_entropy(model(batch[0]), batch[1]),
        evaluate=accuracy,
        metrics={"accuracy": "higher"},
    )
