"""`stridefs announce`, on a mount whose data do not fit."""

import os
import random
import subprocess

import pytest

from support import mounted, pack, stats, stridefs, wait_until
from trees import make_image_folder

FILES, READ = 4000, 600


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    source = tmp_path_factory.mktemp("announce") / "files"
    make_image_folder(source / "images", FILES, 20_000)
    return pack(source)


@pytest.fixture
def folder(image, tmp_path):
    with mounted(image, tmp_path / "mount", "memory=64M") as mount:
        yield mount / "images"


def some_names(folder, seed):
    names = sorted(str(path.relative_to(folder)) for path in folder.glob("*/*"))
    return random.Random(seed).sample(names, READ)


def foreseen(folder, names):
    before = stats(folder)["predicted_reads"]
    for name in names:
        (folder / name).read_bytes()
    return stats(folder)["predicted_reads"] - before


def test_a_list_is_followed_however_it_is_written(folder, tmp_path):
    (tmp_path / "link").symlink_to(folder)
    forms = ["{name}\n", "./{name}\r\n", "{folder}/{name}\n", "mount/images/{name}\n",
             "link/{name}\n\n", ' "{name}"\t\n', "{backslashed}\n"]
    assert foreseen(folder, some_names(folder, "unannounced")) < READ // 10
    for form in forms:
        names = some_names(folder, form)
        (tmp_path / "list").write_text("\ufeff# epoch 1\n" + "".join(
            form.format(name=name, folder=folder, backslashed=name.replace("/", "\\"))
            for name in names))
        assert stridefs("announce", "mount/images", "list", cwd=tmp_path).stderr == ""
        assert foreseen(folder, names) == READ, form


def test_a_list_replaces_the_last_of_its_caller_or_of_its_name(folder):
    replaced, kept, named = (some_names(folder, seed) for seed in range(3))
    for names, options in (replaced, []), (kept, []), (named, ["--name", "validation"]):
        stridefs("announce", *options, folder, input="\n".join(names))
    assert foreseen(folder, [name for name in replaced if name not in kept + named]) < READ // 10
    assert foreseen(folder, named) == foreseen(folder, kept) == READ


def test_what_is_not_followed_is_named(folder, tmp_path):
    name = some_names(folder, 1)[0]
    for arguments, text, status, message in [
        ([folder], f"{name}\nab\x1bsent\nclass000\n", 0, "left out 2 of its lines"),
        ([folder], f"{name}\nab\x1bsent\n", 0, "such as ab\\x1bsent"),
        ([folder], "absent\n" + "x" * 100_000, 1, "names no file in"),
        ([folder], "", 1, "names no file in"),
        ([folder], "\0".join(name), 1, "save it as UTF-8"),
        ([folder], f"{name}\n" * 200_000, 0, "holds only the first"),
        ([folder, tmp_path / "absent"], "", 1, "cannot read"),
        ([folder / name], name, 1, "is not a folder"),
        ([tmp_path], name, 1, "not on a stridefs mount"),
    ]:
        assert message in stridefs("announce", *arguments, input=text, status=status).stderr


def test_a_dry_run_is_refused_opens_only_while_its_folder_is_open(folder):
    from stridefs_hook.mount import Mount

    mount, (refused, exempt, *_) = Mount.holding(folder), some_names(folder, 1)
    nodes = [os.stat(folder / name).st_ino - 1 for name in (refused, exempt)]
    with mount.connected():
        assert mount.refuse_opens(nodes[1:]) == 0
        with pytest.raises(OSError, match="canceled"):
            open(folder / refused)
        assert (folder / exempt).read_bytes()
        assert subprocess.check_output(["cat", folder / refused], timeout=60)
        assert [mount.refuse_opens([]) for _ in range(2)] == [nodes[0], 0]
    wait_until(lambda: can_open(folder / refused))


def can_open(path):
    try:
        os.close(os.open(path, os.O_RDONLY))
    except OSError:
        return False
    return True
