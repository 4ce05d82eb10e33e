"""Read-only layers over a base."""

import json
import os
import random
import shutil
import subprocess

import pytest

from support import BUILD_DIR, MIB, mounted, pack, squash, stats, stridefs, used_bytes
from trees import describe, make_image_folder, make_tree, random_bytes, read

OPAQUE = ".wh..wh..opq"


def remove(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def apply_layer(layer, tree):
    """The rule, as plainly as it can be put."""
    for name in os.listdir(tree):
        if (layer / OPAQUE).exists() or os.path.exists(layer / f".wh.{name}"):
            remove(tree / name)
    for path in layer.iterdir():
        target = tree / path.name
        if path.name.startswith(".wh."):
            continue
        if target.is_symlink() or not (path.is_dir() and target.is_dir()):
            remove(target)
        if path.is_dir():
            target.mkdir(exist_ok=True)
            apply_layer(path, target)
        else:
            shutil.copy(path, target)


def make_layer(layer, tree, rng):
    layer.mkdir()
    names = sorted(name for name in os.listdir(tree) if len(name) < 200) if tree.is_dir() else []
    chosen = rng.sample(names, min(len(names), rng.randint(0, 6)))
    for name in {*chosen, *rng.choices(["-first", "5", "new", "zz"], k=rng.randint(0, 2))}:
        if rng.random() < 0.3:
            (layer / f".wh.{name}").touch()
        if (kind := rng.random()) < (0.7 if (tree / name).is_dir() else 0.15):
            make_layer(layer / name, tree / name, rng)
        elif kind < 0.8:
            (layer / name).write_bytes(random_bytes(rng, rng.choice([0, 100, 200_000])))
    if rng.random() < 0.05:
        (layer / OPAQUE).touch()


@pytest.mark.parametrize("seed", range(12))
def test_random_layers_give_what_the_rule_does(source, tmp_path, seed):
    rng = random.Random(seed)
    expected = shutil.copytree(make_tree(source, seed, 200), tmp_path / "expected", symlinks=True)
    forms = [pack, lambda folder: folder, lambda folder: squash(folder, f"{folder}.foreign")]
    settings = [rng.choice(["memory=auto", "trace_file=/dev/null"]), "listing=auto"]
    for number in range(rng.choice([1, 2, 5])):
        make_layer(layer := tmp_path / f"layer{number}", expected, rng)
        apply_layer(layer, expected)
        settings.append(f"layer={rng.choice(forms)(layer)}")
    base = forms[seed % 3](source)
    with mounted(base, tmp_path / "mount", *settings) as mount:
        if seed % 2:
            stridefs("warm", mount)
        assert describe(mount, False) == describe(expected, False)
        for folder, folders, _ in os.walk(mount):
            real = [name for name in folders if not os.path.islink(f"{folder}/{name}")]
            assert os.stat(folder).st_nlink == 2 + len(real)
    stridefs("extract", *(f"-o{setting}" for setting in settings[2:]), base, tmp_path / "out")
    assert describe(tmp_path / "out", False) == describe(expected, False)


def test_the_base_is_shown_as_it_is_and_a_layer_tells_its_deletions(source, tmp_path):
    layer = tmp_path / "layer"
    for path in [source / ".wh.kept", source / "kept", source / "gone", source / "sub/old",
                 layer / ".wh.gone", layer / "sub" / OPAQUE]:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    image = pack(layer)
    with mounted(pack(source), tmp_path / "mount", f"layer={image}") as mount:
        assert sorted(path.name for path in mount.rglob("*")) == [".wh.kept", "kept", "sub"]
        assert stats(mount)["layers"] == [str(image)]
        assert f"layer    {image}\n" in stridefs("stats", mount).stdout
        assert "other layers" in stridefs("run", f"{source}.sqfs", mount, "--", "true",
                                          status=1).stderr
        stridefs("run", f"-olayer={image}", f"{source}.sqfs", mount, "--", "true")
    assert json.loads(stridefs("info", "--json", image).stdout)["deletions"] == ["gone", "sub/"]
    assert "Deletions:   gone\n" in stridefs("info", image).stdout


def test_damage_is_found_in_a_layer_beside_one_without_checksums(source, tmp_path):
    make_image_folder(source, 3, 1000)
    (tmp_path / "layer").mkdir()
    (tmp_path / "layer/new").write_bytes(data := random.Random(1).randbytes(5000))
    image = pack(tmp_path / "layer")
    image.write_bytes(read(image).replace(data, data.swapcase()))
    with mounted(source, tmp_path / "mount", f"layer={image}") as mount, pytest.raises(OSError):
        read(mount / "new")


def test_a_small_layer_reads_little_of_the_base_and_keeps_its_disk_cache(web, tmp_path):
    with subprocess.Popen([BUILD_DIR / "tar-stream", "300000", "1000", "16", "32"],
                          stdout=subprocess.PIPE) as stream:
        stridefs("pack", "-", base := web.folder / "base", stdin=stream.stdout)
    make_image_folder(tmp_path / "layer", 2, 200, classes=1, seed=1)
    cache, layer = f"cache_dir={tmp_path}/cache", f"layer={pack(tmp_path / 'layer')}"
    with mounted(f"{web.url}/base", tmp_path / "mount", layer):
        assert web.body_bytes < json.loads(stridefs("info", "--json",
                                                    base).stdout)["index_bytes"] / 4
    with mounted(f"{web.url}/base", tmp_path / "mount", cache) as mount:
        stridefs("warm", mount)
    assert used_bytes(next((tmp_path / "cache").iterdir())) > 5 * MIB
    web.requests.clear()
    with mounted(f"{web.url}/base", tmp_path / "mount", cache, layer) as mount:
        stridefs("warm", mount)
        assert all(map(read, max(mount.iterdir()).iterdir()))
    assert web.body_bytes < 20_000


def test_an_order_is_followed_across_layers(source, tmp_path):
    make_image_folder(source, 3000, 30_000)
    make_image_folder(tmp_path / "layer", 300, 30_000, classes=13, seed=1)
    make_image_folder(tmp_path / "work", 200, 30_000, classes=7, seed=2)
    with mounted(pack(source), tmp_path / "mount", f"layer={pack(tmp_path / 'layer')}",
                 f"changes={tmp_path}/work", "memory=64M", "storage=disk") as mount:
        order = random.Random(1).sample(paths := sorted(mount.glob("*/*")), len(paths))
        stridefs("announce", mount, input="\n".join(map(str, order)))
        for path in order:
            owns = (tmp_path / top / path.relative_to(mount) for top in ("work", "layer", "source"))
            assert read(path) == read(next(filter(os.path.exists, owns)))
        assert stats(mount)["predicted_reads"] >= 0.98 * len(order)
