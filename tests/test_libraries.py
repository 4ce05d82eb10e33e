"""The libraries that training scripts read with give the same results on a mount."""

import os
import subprocess
import sys

import pytest

from support import MIB, mounted, pack

MAKE = """
import os, sys, h5py, numpy as np, torch
from PIL import Image
os.chdir(sys.argv[1])
rng = np.random.default_rng(0)
for number in range(60):
    os.makedirs(f"images/c{number % 4}", exist_ok=True)
    pixels = rng.integers(0, 255, (40, 40, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(f"images/c{number % 4}/{number}.{'jpg' if number % 2 else 'png'}")
rows = rng.random((400, 9000), dtype=np.float32)
rows[100:300] = 0
torch.save({"rows": torch.from_numpy(rows[:120].copy()), "label": 3}, "tensor.pt")
np.save("rows.npy", rows)
with h5py.File("rows.h5", "w") as file:
    file["plain"] = rows
    file.create_dataset("chunked", data=rows, chunks=(1, 9000), compression="lzf")
"""

DIGEST = """
import hashlib, inspect, sys, h5py, numpy as np, torch, torchvision
order = np.random.default_rng(1).permutation(400)

def results(root):
    folder = torchvision.datasets.ImageFolder(f"{root}/images", torchvision.transforms.ToTensor())
    torch.manual_seed(0)
    for batch in torch.utils.data.DataLoader(folder, 16, shuffle=True, num_workers=2):
        yield from batch
    yield torch.load(f"{root}/tensor.pt")["rows"]
    if "mmap" in inspect.signature(torch.load).parameters:
        yield torch.load(f"{root}/tensor.pt", mmap=True)["rows"]
    yield np.load(f"{root}/rows.npy")
    yield np.load(f"{root}/rows.npy", mmap_mode="r")[order]
    with h5py.File(f"{root}/rows.h5") as file:
        for name in file:
            yield np.stack([file[name][row] for row in order])

for root in sys.argv[1:]:
    print(*(hashlib.sha1(np.asarray(result).tobytes()).hexdigest() for result in results(root)))
"""


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    source = tmp_path_factory.mktemp("libraries") / "source"
    source.mkdir()
    subprocess.run([sys.executable, "-c", MAKE, source], check=True)
    (source / "ballast").write_bytes(os.urandom(50 * MIB))
    return source, pack(source)


def test_results_equal_those_from_the_source(packed, python, tmp_path):
    source, image = packed
    with (mounted(image, tmp_path / "roomy") as roomy,
          mounted(image, tmp_path / "tight", "memory=64M") as tight):
        lines = subprocess.check_output([python, "-c", DIGEST, source, roomy, tight],
                                        text=True).splitlines()
    assert len(lines[0].split()) >= 13
    assert lines == [lines[0]] * 3
