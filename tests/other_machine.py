"""Images and disk caches against those of OTHER_STRIDEFS. scripts/test-platforms runs this."""

import json
import os
import subprocess

from support import mounted, pack, stats, stridefs, wait_until
from trees import make_image_folder

OTHER = os.environ["OTHER_STRIDEFS"]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("*/*")}


def test_images_and_disk_caches_are_the_same_bytes(source, tmp_path):
    make_image_folder(source, 300, 30_000)
    (source / "class000/text").write_text("".join(map(str, range(100_000))))
    image, cache, folder = pack(source), tmp_path / "cache", tmp_path / "mount"
    subprocess.run([OTHER, "pack", source, tmp_path / "other.sqfs"], check=True)
    assert (tmp_path / "other.sqfs").read_bytes() == image.read_bytes()

    # The emulator passes no control message on, so its daemon stays in the foreground.
    folder.mkdir()
    with subprocess.Popen([OTHER, "mount", "-f", f"-ocache_dir={cache}", image, folder]) as daemon:
        try:
            wait_until(lambda: os.path.ismount(folder) or daemon.poll() is not None)
            assert os.stat(folder).st_blksize == 65536
            stridefs("warm", folder)
            assert contents(folder) == contents(source)
        finally:
            daemon.terminate()
    with mounted(image, folder, f"cache_dir={tmp_path / 'ours'}"):
        stridefs("warm", folder)
    with mounted(image, folder, f"cache_dir={cache}"):
        assert contents(folder) == contents(source)
        assert stats(folder)["disk_cache_bytes"] > 300 * 30_000, json.dumps(stats(folder))
    theirs, ours = ({path.name: path.read_bytes() for path in each.rglob("*") if path.is_file()}
                    for each in (cache, tmp_path / "ours"))
    assert theirs == ours
