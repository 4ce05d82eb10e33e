"""The commands of the manual's pages, run as they are written."""

import os
import re
import subprocess
import sys

import pytest

from support import BUILD_DIR, SOURCE_DIR, need, pack, stridefs

READ_ALL = """
import pathlib, sys
data = pathlib.Path(sys.argv[-1] if sys.argv[1:] else "tmp/train")
print(*(path.read_text() for path in sorted(data.glob("*/*"))))
"""

WRITE_BESIDE = """
import pathlib, sys
data = pathlib.Path(sys.argv[1])
with open(data / "images/labels.cache", "a") as cache:
    cache.write((data / "images/sample").read_text())
"""


def blocks(page, language="sh"):
    return re.findall(f"```{language}\n(.*?)```", (SOURCE_DIR / "docs" / page).read_text(), re.S)


@pytest.fixture
def shell(tmp_path):
    """Runs commands in a home of their own, where /mnt, /scratch and /tmp are moved too."""
    need(os.path.exists("/dev/fuse"), "/dev/fuse")
    for folder in "imagenet/train/images", "mnt/train", "tmp", "bin":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "imagenet/train/images/sample").write_text("x")
    pack(tmp_path / "imagenet/train").rename(tmp_path / "train.sqfs")
    (tmp_path / "train.py").write_text(READ_ALL)
    (tmp_path / "bin/python").symlink_to(sys.executable)
    path = f"{BUILD_DIR}:{tmp_path}/bin:{os.environ['PATH']}"

    def run(commands):
        moved = re.sub(r"/(mnt|scratch|tmp)/", rf"{tmp_path}/\1/", commands)
        return subprocess.check_output(["sh", "-ec", moved], cwd=tmp_path, text=True, timeout=60,
                                       env={**os.environ, "HOME": str(tmp_path), "PATH": path})
    yield run
    stridefs("unmount", tmp_path / "mnt/train", status=None)


def test_a_trace_is_recorded_and_replayed(shell, tmp_path):
    assert shell(*blocks("commands.md")).startswith("x\n")
    assert (tmp_path / "order.txt").read_text() == "images/sample\n"


def test_settings_are_taken_from_options_and_from_a_file(shell, tmp_path):
    [settings], [commands] = blocks("settings.md", "ini"), blocks("settings.md")
    shell(f"cat > job.conf <<'END'\n{settings}END")
    for mount in commands.splitlines():
        assert shell(f"{mount}; cat /mnt/train/images/sample; stridefs unmount /mnt/train") == "x"
    assert sorted(os.listdir(tmp_path / "scratch")) == ["my cache", "stridefs"]


def defaults_in(page):
    text = (SOURCE_DIR / page).read_text()
    if page.endswith(".conf"):
        return dict(re.findall(r"^#(\w+) = (.*)", text, re.M))
    if page.endswith(".md"):
        rows = re.findall(r"^\| (`.*?) \| `?(.*?)`? \|", text.split("\n## ")[0], re.M)
        return {key: value for keys, value in rows for key in re.findall(r"\w+", keys)}
    return {key: value for entry in text.split("\n.TP")
            for key in re.findall(r"(?:^|\.TQ)\n\.B[IR] (\w+)", entry)
            for value in re.findall(r"^Default:\n\.BR (\S+)", entry, re.M)}


@pytest.mark.parametrize("page", ["docs/settings.md", "install/stridefs.conf.5", "stridefs.conf"])
def test_a_default_that_is_copied_from_the_docs_gives_the_default(page, tmp_path):
    def outcome(*arguments):
        return subprocess.check_output([BUILD_DIR / "tests/unit/settings_driver", *arguments],
                                       cwd=tmp_path, text=True).strip()

    keys = re.findall(r'^\t\{"(\w+)",', (SOURCE_DIR / "cli/settings.c").read_text(), re.M)
    defaults = defaults_in(page)
    assert sorted(defaults) == sorted(keys)
    for key, value in defaults.items():
        other = {"yes": "no", "no": "yes"}.get(value) or {
            "s3_addressing": "path", "s3_role": "instance",
            "storage": "disk", "listing": "source", "fuse": "no"}.get(key, "123456789")
        (tmp_path / "other.conf").write_text(f"{key} = {other}\n")
        (tmp_path / "copied.conf").write_text(f"{key} = {value}\n")
        assert outcome("-c", "other.conf") == "changed", key
        assert outcome("-c", "other.conf", "-c", "copied.conf") == "default", key
        assert outcome("-c", "other.conf", "-o", f"{key}={value}") == "default", key


def test_a_script_is_run_with_either_shuffle(shell, tmp_path):
    exact, extents = blocks("run.md")
    assert shell(exact) == "x\n"
    (tmp_path / "train.sqfs").unlink()
    assert shell(extents).endswith("x\n")


def test_changes_are_kept_and_become_a_layer_and_an_image(shell, tmp_path):
    (tmp_path / "train.py").write_text(WRITE_BESIDE)
    [commands] = blocks("changes.md")
    shell(commands.splitlines()[0])
    shell(commands)
    shell("stridefs extract train-v2.sqfs out")
    assert {path.name: path.read_text() for path in (tmp_path / "out/images").iterdir()} == {
        "sample": "x", "labels.cache": "xx"}


def test_a_folder_is_run_as_it_is(shell, tmp_path):
    [commands] = blocks("loose.md")
    assert shell(commands.splitlines()[1].replace("/nfs", ".")) == "x\n"


def test_each_command_is_listed_and_has_help_with_an_example():
    names = re.findall(r"^  (\w+) {2,}", stridefs("--help").stdout, re.M)
    page = (SOURCE_DIR / "docs/commands.md").read_text()
    assert names == re.findall(r"^\| `(\w+) [A-Z]", page, re.M)
    for name in names:
        text = stridefs("help", name).stdout
        assert text == stridefs(name, "--help").stdout and "Example" in text
