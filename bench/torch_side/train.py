"""usage: train FOLDER SEEDS EPOCHS

Trains a small network on Fashion-MNIST with `shuffle=True`, and prints as JSON each seed's
accuracy on the test split and the first batch that it saw.
"""

import json
import sys
from typing import Any

import numpy
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

from .fashion_mnist import read_split

BATCH_SIZE = 128


def normalised(pictures: Any) -> Any:
    return (torch.from_numpy(pictures).flatten(1) / 255 - 0.286) / 0.353


def train(dataset: Any, pictures: Any, seed: int, epochs: int) -> tuple[Any, list[int]]:
    torch.manual_seed(seed)
    network = torch.nn.Sequential(torch.nn.Linear(28 * 28, 128), torch.nn.ReLU(),
                                  torch.nn.Linear(128, 10))
    loader = DataLoader(dataset, BATCH_SIZE, shuffle=True)
    optimiser = torch.optim.SGD(network.parameters(), 0.03, momentum=0.9)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, epochs * len(loader))
    first_batch: list[int] = []
    for _ in range(epochs):
        for numbers, labels in loader:
            first_batch = first_batch or numbers.tolist()
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(network(pictures[numbers]), labels).backward()
            optimiser.step()
            schedule.step()
    return network, first_batch


def main(folder: str, seeds: int, epochs: int) -> None:
    torch.set_num_threads(1)
    # Each PNG is decoded once, not in every epoch of every seed: the loader gives its number.
    numbers: dict[str, int] = {}
    dataset = ImageFolder(folder, loader=numbers.__getitem__)
    numbers.update((path, number) for number, (path, _) in enumerate(dataset.samples))
    pictures = normalised(numpy.stack([numpy.asarray(Image.open(path)) for path in numbers]))
    test_pictures, test_labels = read_split("t10k")

    accuracies, first_batches = [], []
    for seed in range(seeds):
        network, first_batch = train(dataset, pictures, seed, epochs)
        guesses = network(normalised(test_pictures)).argmax(1).numpy()
        accuracies.append(100 * float((guesses == test_labels).mean()))
        first_batches.append(first_batch)
    print(json.dumps({"accuracies": accuracies, "first_batches": first_batches}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
