"""Fine-tune a small Hugging Face encoder on dict batches. Needs transformers, and a download."""

from itertools import product

import torch
from torch.utils.data import random_split
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import optbench

CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"

# Made-up reviews. Any list of dicts will do, and so will a Dataset from `datasets`.
THINGS = ["film", "meal", "hotel room", "second chapter", "concert", "journey home"]
WORDS = [["dull", "awful", "a let-down", "a mess"], ["superb", "lovely", "a joy", "a treat"]]
REVIEWS = [
    {"text": f"The {thing} was {word}{ending}", "label": label}
    for label, words in enumerate(WORDS)
    for thing, word, ending in product(THINGS, words, [".", ", all in all."])
]


def accuracy(model, batches):
    right = [model(**batch).logits.argmax(1) == batch["labels"] for batch in batches]
    return {"accuracy": torch.cat(right).float().mean()}


@optbench.problem
def reviews(layers: int = 2):
    tokenizer = AutoTokenizer.from_pretrained(CHECKPOINT)

    def collate(examples):
        batch = tokenizer([each["text"] for each in examples], padding=True, return_tensors="pt")
        batch["labels"] = torch.tensor([each["label"] for each in examples])
        return batch

    train, validation, test = random_split(REVIEWS, [64, 16, 16])
    return optbench.Problem(
        model=lambda: AutoModelForSequenceClassification.from_pretrained(
            CHECKPOINT, num_labels=2, num_hidden_layers=layers
        ),
        train=train,
        validation=validation,
        test=test,
        collate=collate,
        loss=lambda model, batch: model(**batch).loss,
        evaluate=accuracy,
        metrics={"accuracy": "higher"},
    )
