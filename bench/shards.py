"""usage: python -m bench.shards SOURCE FOLDER

Writes tar shards for WebDataset, with the files shuffled as its manual advises.
"""

import random
import sys
import tarfile
from pathlib import Path

SHARD_BYTES = 100_000_000


def main(source: Path, folder: Path) -> None:
    files = sorted(source.glob("*/*"))
    random.Random(0).shuffle(files)
    # An even number, so that two workers get the same share.
    count = 2 * (sum(file.stat().st_size for file in files) // (2 * SHARD_BYTES) + 1)
    folder.mkdir()
    for number in range(count):
        with tarfile.open(folder / f"{number:06}.tar", "w", format=tarfile.USTAR_FORMAT) as shard:
            for file in files[number::count]:
                shard.add(file, str(file.relative_to(source)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
