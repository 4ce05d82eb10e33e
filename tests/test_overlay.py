import os
import re
import subprocess

from support import BUILD_DIR, SOURCE_DIR, pack, tool

TRAIN = """
import pathlib, sys
data = pathlib.Path(sys.argv[1])
with open(data / "images/labels.cache", "a") as cache:
    cache.write((data / "images/sample").read_text())
"""


def test_the_documented_overlay_takes_writes_and_keeps_them(tmp_path):
    (tmp_path / "train/images").mkdir(parents=True)
    (tmp_path / "train/images/sample").write_text("x")
    (tmp_path / "train.py").write_text(TRAIN)
    pack(tmp_path / "train")
    tool("unshare")
    recipe = re.search(r"```sh\n(.*?)```", (SOURCE_DIR / "docs/overlay.md").read_text(), re.S)[1]
    for _ in range(2):
        subprocess.run(["sh", "-ec", recipe], cwd=tmp_path, check=True, timeout=60,
                       env={**os.environ, "PATH": f"{BUILD_DIR}:{os.environ['PATH']}"})
    assert (tmp_path / "written/images/labels.cache").read_text() == "xx"
