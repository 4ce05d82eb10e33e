"""Scripts as each framework's users write them: `python frameworks.py ROOT OUTPUT CASE...`.

A case trains for two epochs and passes every batch to `see`. The output has, for each, a digest of
the batches and the random states, and the share of the mount's reads that were foreseen.
"""

import hashlib
import json
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np

BATCH, WORKERS, EPOCHS = 32, 2, 2
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
LOADING = dict(batch_size=BATCH, num_workers=WORKERS)

try:
    import torch
    from torch.utils import data
except ImportError:
    torch = None


def pixels(image):
    return torch.from_numpy(np.array(image.convert("RGB"))[:4, :4]).flatten().float()


def noisy_pixels(image):
    return pixels(image) + torch.rand(()) + random.random()


def image_folder(root, transform=noisy_pixels):
    from torchvision.datasets import ImageFolder

    return ImageFolder(root / "images", transform)


def shuffled(dataset):
    sampler = data.DistributedSampler(dataset) if RANKS > 1 else None
    return data.DataLoader(dataset, shuffle=not sampler, sampler=sampler, **LOADING)


def run_epochs(loader, see, pick=lambda batch: batch[0]):
    for epoch in range(EPOCHS):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        for batch in loader:
            see(pick(batch))


def relative_names(root):
    names = sorted(str(path.relative_to(root / "images")) for path in root.glob("images/*/*.jpg"))
    random.Random(1).shuffle(names)
    return names


def coco(root, see):
    from torchvision.datasets import CocoDetection

    run_epochs(shuffled(CocoDetection(root / "images", root / "coco.json", noisy_pixels, len)), see)


def monai(root, see):
    from monai import data, transforms

    class LoadPair(transforms.LoadImaged):
        def __call__(self, row):
            return np.asarray(super().__call__(row)["image"])[:4, :4]

    rows = [{"image": str(root / "images" / name), "label": str(root / "masks" / Path(name).name)}
            for name in relative_names(root) if (root / "masks" / Path(name).name).exists()]
    dataset = data.Dataset(rows, LoadPair(["image", "label"]))
    sampler = data.DistributedSampler(dataset) if RANKS > 1 else None
    run_epochs(data.DataLoader(dataset, shuffle=not sampler, sampler=sampler, **LOADING), see,
               lambda batch: batch)


class Transformed:
    def __init__(self, dataset, indices, transform):
        self.dataset, self.indices, self.transform = dataset, indices, transform

    def __len__(self):
        return len(self.indices)

    def __getitem__(self, index):
        image, label = self.dataset[self.indices[index]]
        return self.transform(image), label


def opencv_wrapper(root, see):
    """OpenCV opens its files without Python's knowledge."""
    import cv2
    from torchvision.datasets import ImageFolder

    whole = ImageFolder(root / "images", loader=cv2.imread)
    indices = torch.randperm(len(whole))[:len(whole) * 4 // 5].tolist()
    run_epochs(shuffled(Transformed(whole, indices, lambda image: image[:4, :4].copy())), see)


def lightning_trainer(see, **options):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(48, 1)

        def training_step(self, batch, _):
            see(batch[0])
            return self.layer(batch[0]).mean()

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0)

    return Model(), lightning.Trainer(
        accelerator="cpu", devices=RANKS, strategy="ddp" if RANKS > 1 else "auto", logger=False,
        enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False,
        **options)


def lightning(root, see):
    train, validation = data.random_split(image_folder(root), [0.8, 0.2])
    model, trainer = lightning_trainer(see, max_epochs=EPOCHS)
    trainer.fit(model, data.DataLoader(train, shuffle=True, **LOADING),
                data.DataLoader(validation, **LOADING))


def accelerate(root, see):
    from accelerate import Accelerator

    loader = data.DataLoader(image_folder(root), shuffle=True, **LOADING)
    run_epochs(Accelerator(cpu=True).prepare(loader), see)


def stateful(root, see):
    from torchdata.stateful_dataloader import StatefulDataLoader
    from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

    dataset = image_folder(root)
    sampler = StatefulDistributedSampler(dataset) if RANKS > 1 else None
    run_epochs(StatefulDataLoader(dataset, shuffle=not sampler, sampler=sampler, **LOADING), see)


def timm(root, see, **options):
    from timm.data import create_dataset, create_loader

    run_epochs(create_loader(
        create_dataset("", str(root / "images")), (3, 8, 8), is_training=True, color_jitter=None,
        use_prefetcher=False, distributed=RANKS > 1 or "num_aug_repeats" in options, **LOADING,
        **options), see)


def timm_multi_epoch(root, see):
    timm(root, see, use_multi_epochs_loader=True)


def timm_repeated(root, see):
    if RANKS == 1:
        torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0,
                                             world_size=1)
    timm(root, see, num_aug_repeats=3)
    if RANKS == 1:
        torch.distributed.destroy_process_group()


def hugging_face_dataset(root, **options):
    from datasets import load_dataset

    def transform(rows):
        return {"x": [pixels(image) for image in rows["image"]]}

    return load_dataset("imagefolder", data_dir=str(root / "images"),
                        **options)["train"].with_transform(transform)


def hugging_face_trainer(see, train, validation=None, **options):
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x):
            see(x)
            return {"loss": super().forward(x).mean()}

    arguments = TrainingArguments(**{**dict(
        output_dir="trainer", use_cpu=True, per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH, dataloader_num_workers=WORKERS, num_train_epochs=EPOCHS,
        eval_strategy="epoch" if validation else "no", save_strategy="no", report_to=[],
        remove_unused_columns=False, disable_tqdm=True, learning_rate=0,
        ddp_backend="gloo" if RANKS > 1 else None), **options})
    return Trainer(Model(48, 1), arguments, train_dataset=train, eval_dataset=validation)


def trainer(root, see):
    hugging_face_trainer(see, hugging_face_dataset(root)).train()


def trainer_cached_beside(root, see):
    hugging_face_trainer(see, hugging_face_dataset(root, cache_dir=str(root / "cache"))).train()


def trainer_split(root, see):
    parts = hugging_face_dataset(root).train_test_split(0.2, seed=1)
    hugging_face_trainer(see, parts["train"], parts["test"]).train()


def mmengine(root, see, sampler="DefaultSampler"):
    from mmengine.dataset import BaseDataset
    from mmengine.fileio import get
    from mmengine.runner import Runner

    def load(row):
        return np.frombuffer(get(row["img_path"])[-16:], np.uint8).copy()

    dataset = BaseDataset(str(root / "mmengine.json"), pipeline=[load],
                          data_prefix={"img_path": str(root / "images")})
    loader = Runner.build_dataloader(dict(dataset=dataset, sampler=dict(type=sampler, shuffle=True),
                                          persistent_workers=True, **LOADING), seed=1)
    if sampler == "DefaultSampler":
        run_epochs(loader, see, np.stack)
    else:
        for _, batch in zip(range(EPOCHS * len(dataset) // BATCH // RANKS), loader):
            see(np.stack(batch))


def mmengine_infinite(root, see):
    mmengine(root, see, "InfiniteSampler")


def ultralytics(root, see):
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_dataloader, build_yolo_dataset

    def loader(mode, folders):
        dataset = build_yolo_dataset(get_cfg(overrides={"imgsz": 32}), list(map(str, folders)),
                                     BATCH, {"names": {0: "thing"}, "channels": 3}, mode)
        return build_dataloader(dataset, BATCH, WORKERS, mode == "train", RANK if RANKS > 1 else -1)

    folders = sorted((root / "images").iterdir())
    train, validation = loader("train", folders[2:6]), loader("val", folders[:1])
    for epoch in range(EPOCHS):
        if RANKS > 1:
            train.sampler.set_epoch(epoch)
        for each in train, validation:
            for batch in each:
                see(batch["img"])


def fastai(root, see):
    from fastai.vision.all import ImageDataLoaders, Resize

    loaders = ImageDataLoaders.from_folder(root / "images", valid_pct=0.2, seed=1, bs=BATCH,
                                           item_tfms=Resize(8), num_workers=WORKERS)
    if RANKS > 1:
        from fastai.distributed import DistributedDL

        torch.Tensor.cuda = torch.Tensor.cpu  # it broadcasts the order from a GPU
        loaders = [DistributedDL(loader, RANK, RANKS) for loader in loaders.loaders]
    for _ in range(EPOCHS):
        for loader in loaders[0], loaders[1]:
            for images, _ in loader:
                see(images)


def iterable(root, see):
    from PIL import Image

    class Stream(data.IterableDataset):
        paths, epoch = sorted(root.glob("images/*/*.jpg")), 0

        def __iter__(self):
            paths, worker = list(self.paths), data.get_worker_info()
            random.Random(self.epoch).shuffle(paths)
            for path in paths[RANK::RANKS][worker.id::worker.num_workers]:
                yield noisy_pixels(Image.open(path))

    for Stream.epoch in range(EPOCHS):
        for batch in data.DataLoader(Stream(), **LOADING):
            see(batch)


def keras(root, see, steps=None):
    import keras

    keras.utils.set_random_seed(1)
    train, validation = keras.utils.image_dataset_from_directory(
        root / "images", batch_size=BATCH, image_size=(8, 8), validation_split=0.2, subset="both",
        seed=1, verbose=False)
    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(1e-9), "mse")
    history = model.fit(train.repeat() if steps else train, validation_data=validation,
                        epochs=EPOCHS, steps_per_epoch=steps and len(train), verbose=0)
    see([history.history["loss"], history.history["val_loss"]])


def keras_repeated(root, see):
    keras(root, see, steps=True)


def counters(root):
    result = subprocess.run([os.environ["STRIDEFS"], "stats", "--json", root], capture_output=True)
    return json.loads(result.stdout) if result.returncode == 0 else None


def in_step():
    if RANKS > 1:
        torch.distributed.barrier()


def measure(case, root):
    digest, start = hashlib.sha256(), []

    def see(batch):
        digest.update(np.asarray(batch).tobytes())

    def note_start(*_, **__):
        """Some frameworks read every file as they make a dataset, which is no loader's doing."""
        if not start:
            in_step()
            start.append(counters(root))
            in_step()

    for seed in random.seed, np.random.seed, torch.manual_seed if torch else int:
        seed(1)
    if torch:
        make = data.DataLoader.__init__
        data.DataLoader.__init__ = lambda *arguments, **options: (
            note_start() or make(*arguments, **options))
    before = counters(root)
    try:
        in_step()
        case(root, see)
        in_step()
    finally:
        if torch:
            data.DataLoader.__init__ = make
    digest.update(pickle.dumps([random.getstate(), np.random.get_state()[1].tolist(),
                                torch and torch.get_rng_state().tolist()]))
    before, after = start[0] if start else before, counters(root)
    growth = {name: after[name] - before[name] if after else 0
              for name in ("reads", "predicted_reads", "read_bytes", "page_cache_bytes",
                           "storage_bytes")}
    return {"digest": digest.hexdigest(), **growth}


def main(run):
    root, output = Path(sys.argv[1]), Path(sys.argv[2])
    os.chdir(output.parent)
    if torch:
        torch.set_num_threads(1)
    if RANKS > 1:
        torch.distributed.init_process_group("gloo")
    results = {name: run(name, root) for name in sys.argv[3:]}
    output.with_suffix(f".{RANK}").write_text(json.dumps(results))


if __name__ == "__main__":
    main(lambda name, root: measure(globals()[name], root))
