"""Epochs that are stopped and resumed, and shuffles of frameworks. Used like frameworks.py.

Each case gives the numbers of the files that it drew, by epoch or by attempt.
"""

import itertools
from pathlib import Path

import numpy as np
import torch
from torch.utils import data

import frameworks
from frameworks import BATCH, LOADING, RANK, RANKS

STOP = 20  # batches


def number_of(path):
    return int(Path(path).stem)


def numbers(root):
    from torchvision.datasets import ImageFolder

    return ImageFolder(root / "images", loader=number_of)


def drawn(batches, most=None):
    return [number for batch in itertools.islice(batches, most) for number in batch[0].tolist()]


def with_accelerate(root):
    from accelerate import Accelerator, skip_first_batches

    def loader():
        torch.manual_seed(1)
        return Accelerator(cpu=True).prepare(
            data.DataLoader(numbers(root), shuffle=True, **LOADING))

    return {"whole": drawn(loader()),
            "resumed": drawn(loader(), STOP) + drawn(skip_first_batches(loader(), STOP))}


def with_stateful(root, make_options):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def loader():
        torch.manual_seed(1)
        dataset = numbers(root)
        return StatefulDataLoader(dataset, **make_options(dataset))

    first = loader()
    head, second = drawn(first, STOP), loader()
    second.load_state_dict(first.state_dict())
    return {"whole": drawn(loader()), "resumed": head + drawn(second)}


def with_stateful_shuffle(root):
    from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

    return with_stateful(root, lambda dataset: dict(
        LOADING, **{"sampler": StatefulDistributedSampler(dataset)} if RANKS > 1
        else {"shuffle": True}))


def with_stateful_batch_sampler(root):
    return with_stateful(root, lambda dataset: dict(batch_sampler=data.BatchSampler(
        data.DistributedSampler(dataset, RANKS, RANK), BATCH, False)))


def with_lightning(root):
    from torchdata.stateful_dataloader import StatefulDataLoader
    from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

    def fit(seen, checkpoint=None, **options):
        dataset = numbers(root)
        dataset.transform = lambda number: torch.full([48], float(number))
        model, trainer = frameworks.lightning_trainer(
            lambda batch: seen.extend(batch[:, 0].long().tolist()), max_epochs=1, **options)
        sampler = StatefulDistributedSampler(dataset, RANKS, RANK)
        trainer.fit(model, StatefulDataLoader(dataset, sampler=sampler, **LOADING),
                    ckpt_path=checkpoint)

    from lightning import Callback

    class Saving(Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step == STOP:
                trainer.save_checkpoint("stopped.ckpt")

    whole, rest = [], []
    fit(whole, callbacks=[Saving()])
    fit(rest, "stopped.ckpt")
    return {"whole": whole, "resumed": whole[:STOP * BATCH] + rest}


def with_trainer(root):
    def transform(rows):
        return {"x": [torch.ones(48) * number_of(image.filename) for image in rows["image"]]}

    def train(checkpoint=None, **options):
        seen = []
        dataset = frameworks.hugging_face_dataset(root).shuffle(1).with_transform(transform)
        frameworks.hugging_face_trainer(lambda batch: seen.extend(batch[:, 0].long().tolist()),
                                        dataset, num_train_epochs=1, **options).train(checkpoint)
        return seen

    # Several ranks cannot load an optimiser's state on to the CPU.
    whole = train(save_strategy="steps", save_steps=STOP, save_only_model=RANKS > 1)
    return {"whole": whole, "resumed": whole[:STOP * BATCH] + train(f"trainer/checkpoint-{STOP}")}


def of_timm(root):
    from timm.data import create_dataset
    from timm.data.loader import MultiEpochsDataLoader

    dataset = create_dataset("", str(root / "images"), input_img_mode=None,
                             transform=lambda image: number_of(image.fp.name))
    sampler = data.DistributedSampler(dataset) if RANKS > 1 else None
    loader = MultiEpochsDataLoader(dataset, shuffle=not sampler, sampler=sampler, **LOADING)
    drawn(loader)
    return {"whole": drawn(loader)}


def of_mmengine(root):
    from mmengine.dataset import BaseDataset, DefaultSampler

    def load(row):
        with open(row["img_path"], "rb") as file:
            return number_of(file.name), file.read(1)[0]

    dataset = BaseDataset(str(root / "mmengine.json"), pipeline=[load],
                          data_prefix={"img_path": str(root / "images")})
    return {"whole": drawn(data.DataLoader(dataset, sampler=DefaultSampler(dataset, seed=1),
                                           **LOADING))}


def of_ultralytics(root):
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_dataloader, build_yolo_dataset

    dataset = build_yolo_dataset(get_cfg(overrides={"imgsz": 32}), str(root / "images"), BATCH,
                                 {"names": {0: "thing"}, "channels": 3}, "val")
    loader = build_dataloader(dataset, BATCH, 2, True, RANK if RANKS > 1 else -1)
    return {"whole": drawn([np.array(list(map(number_of, batch["im_file"])))] for batch in loader)}


if __name__ == "__main__":
    frameworks.main(lambda name, root: globals()[name](root))
