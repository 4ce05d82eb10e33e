"""An epoch under each framework. A function here imports one, and gives what runs the epoch."""

import logging
import random
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torchvision.datasets import ImageFolder

from ..job import EpochReport, Job
from ..manifest import fingerprint, read_manifest
from .reading import NOT_READ, Deadline, FileReader, Recorder

Epoch = Callable[[Job, Deadline], EpochReport]


def lightning() -> Epoch:
    from lightning import LightningModule, Trainer

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")

    def epoch(job: Job, deadline: Deadline) -> EpochReport:
        dataset = ImageFolder(job.root, loader=FileReader(job, deadline))
        recorder, layer = Recorder(job, deadline), torch.nn.Linear(1, 1)
        fitting = Trainer(accelerator="cpu", max_epochs=1, barebones=True)

        def step(batch: Any, *_: int) -> Any:
            fitting.should_stop = not recorder.take(batch[0])
            return layer(torch.ones(1))

        model = LightningModule()
        model.on_train_epoch_start = recorder.workers_have_started
        model.configure_optimizers = lambda: torch.optim.SGD(layer.parameters())
        model.training_step = step
        fitting.fit(model, torch.utils.data.DataLoader(dataset, job.batch_size, shuffle=True,
                                                       num_workers=job.workers))
        return recorder.report(len(dataset))
    return epoch


def hugging_face() -> Epoch:
    """The paths are in Arrow, behind a mapping of indices, as after train_test_split()."""
    from datasets import Dataset, Features, Image, disable_caching
    from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

    disable_caching()

    def epoch(job: Job, deadline: Deadline) -> EpochReport:
        read, paths = FileReader(job, deadline), [path for path, _ in ImageFolder(job.root).samples]
        dataset = Dataset.from_dict({"image": paths}, Features(image=Image(decode=False))).shuffle()
        dataset.set_transform(lambda rows: {"x": [read(image["path"]) for image in rows["image"]]})
        recorder, model = Recorder(job, deadline), torch.nn.Linear(1, 1)

        def forward(x: Any) -> Any:
            trainer.control.should_training_stop = not recorder.take(x)
            return {"loss": model.bias.sum()}

        model.forward, start = forward, TrainerCallback()
        start.on_epoch_begin = lambda *_, **__: recorder.workers_have_started()
        with tempfile.TemporaryDirectory() as folder:
            arguments = TrainingArguments(
                folder, use_cpu=True, per_device_train_batch_size=job.batch_size, report_to=[],
                dataloader_num_workers=job.workers, num_train_epochs=1, save_strategy="no",
                remove_unused_columns=False, disable_tqdm=True, seed=random.getrandbits(31))
            trainer: Any = Trainer(model, arguments, train_dataset=dataset, callbacks=[start])
            trainer.remove_callback(PrinterCallback)
            trainer.train()
        return recorder.report(len(dataset))
    return epoch


def timm() -> Epoch:
    from timm.data import ImageDataset, create_loader

    class Fingerprints(ImageDataset):  # type: ignore[misc]
        def __getitem__(self, index: int) -> tuple[int, int]:
            if self.deadline.has_passed():
                return NOT_READ, 0
            return fingerprint(self.filename(index), super().__getitem__(index)[0]), 0

    def epoch(job: Job, deadline: Deadline) -> EpochReport:
        dataset = Fingerprints(job.root, load_bytes=True)
        loader = create_loader(dataset, 224, job.batch_size, is_training=True,
                               use_prefetcher=False, num_workers=job.workers)
        dataset.deadline, dataset.transform = deadline, None
        report = Recorder(job, deadline).take_all(loader)
        return replace(report, length=len(loader) * job.batch_size)  # it drops the last batch
    return epoch


def webdataset() -> Epoch:
    """A rewritten loader. It shuffles the shards, and the samples within a buffer of 1,000."""
    from webdataset import WebDataset

    def epoch(job: Job, deadline: Deadline) -> EpochReport:
        shards = Path(job.root).read_text().splitlines()
        dataset = WebDataset(shards, shardshuffle=len(shards)).shuffle(1000).map(
            lambda sample: (NOT_READ if deadline.has_passed()
                            else fingerprint(f"{sample['__key__']}.jpg", sample["jpg"]), 0))
        loader = torch.utils.data.DataLoader(dataset, job.batch_size, num_workers=job.workers)
        return Recorder(job, deadline).take_all(loader, len(read_manifest(Path(job.manifest))))
    return epoch


FRAMEWORKS: dict[str, Callable[[], Epoch]] = {"lightning": lightning, "trainer": hugging_face,
                                              "timm": timm, "webdataset": webdataset}
