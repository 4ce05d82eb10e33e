"""The bundle, unpacked outside the checkout, and in a root that has only glibc 2.28 and a shell."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile

import pytest

from stores import nginx
from support import SOURCE_DIR, TOOLS_DIR, need, need_root, stridefs, tool

NOBODY = 65534

JOB = """
    set -e
    cd /home && export HOME=/home PATH="/opt/my tools/stridefs/bin:/bin"
    stridefs pack data data.sqfs && stridefs verify data.sqfs
    stridefs run data.sqfs mount -- sh -c 'cat mount/file; env'
    stridefs mount data.sqfs data && stridefs stats data >/dev/null && stridefs unmount data
"""


def make_root(root, bundle):
    """FUSE 2's helper stands for a host that lacks the newer one."""
    glibc, = TOOLS_DIR.glob("bundle-compiler/*/sysroot/lib64")
    for folder in "bin", "lib64", "proc", "dev", "home/data", "etc":
        (root / folder).mkdir(parents=True)
    for name in "ld-linux*", "libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", \
                "librt.so.1", "libresolv.so.2", "libnss_files.so.2":
        shutil.copy(next(glibc.glob(name)), root / "lib64")
    (root / "lib").symlink_to("lib64")
    shutil.copy(tool("busybox"), root / "bin/busybox")
    for name in "sh", "cat", "env":
        (root / "bin" / name).symlink_to("busybox")
    shutil.copy(TOOLS_DIR / "fuse2/sbin/fusermount", root / "bin")
    (root / "bin/fusermount").chmod(0o4755)
    (root / "etc/mtab").symlink_to("/proc/self/mounts")
    (root / "etc/passwd").write_text(f"nobody::{NOBODY}:{NOBODY}::/home:/bin/sh\n")
    shutil.copytree(bundle, root / "opt/my tools/stridefs")
    (root / "home/data/file").write_text("content\n")
    for path in root / "home", root / "home/data":
        os.chown(path, NOBODY, NOBODY)
    root.chmod(0o755)


def run_in(root, user, script):
    return subprocess.run(["unshare", "-m", "sh", "-ec", f"""
        mount -t proc proc proc && mount -t tmpfs tmpfs dev
        mknod -m 666 dev/fuse c 10 229 && mknod -m 666 dev/null c 1 3
        env -i {tool("chroot")} --userspec={user}:{user} . /bin/sh -c {shlex.quote(script)}
    """], cwd=root, capture_output=True, text=True, timeout=60)


@pytest.mark.timeout(900)
def test_the_bundle_needs_only_an_old_glibc(tmp_path):
    need_root()
    need((TOOLS_DIR / "fuse2").exists() and tool("micromamba"), "what scripts/test installs")
    subprocess.run([SOURCE_DIR / "scripts/bundle", tmp_path / "out"], check=True)
    name = "-".join(stridefs("--version").stdout.split())
    with tarfile.open(tmp_path / f"out/{name}-linux-{os.uname().machine}.tar.gz") as archive:
        archive.extractall(tmp_path / "my tools")
    bundle, root = tmp_path / "my tools" / name, tmp_path / "root"

    for path in ["man/man1/stridefs.1", "man/man5/stridefs.conf.5", "doc/stridefs/docs/run.md",
                 "bash-completion/completions/stridefs", "licenses/libcurl-*/*",
                 "licenses/libfuse3-*/*", "licenses/openssl-*/*"]:
        assert list((bundle / "share").glob(path)), path
    assert not [path for path in [bundle / "bin/stridefs", *bundle.glob("lib/*")]
                if bytes(TOOLS_DIR) in path.read_bytes()]

    make_root(root, bundle)
    result = run_in(root, NOBODY, JOB)
    assert result.returncode == 0, result.stderr
    assert "content\n" in result.stdout and "LD_" not in result.stdout
    assert "PYTHONPATH=/opt/my tools/stridefs/share/stridefs/hook\n" in result.stdout

    with nginx(root / "home", tls=True) as port:
        listing = f"'/opt/my tools/stridefs/bin/stridefs' ls https://127.0.0.1:{port}/data.sqfs"
        assert run_in(root, 0, listing).returncode == 1
        for place in "etc/ssl/certs/ca-certificates.crt", "etc/pki/tls/certs/ca-bundle.crt":
            (root / place).parent.mkdir(parents=True)
            shutil.copy(root / "home/cert.pem", root / place)
            assert run_in(root, 0, listing).stdout == "file\n"
            (root / place).unlink()

    check_training(bundle / "bin/stridefs", tmp_path)


def check_training(program, folder):
    """A hook that is foreseen, and the names that conda-forge's libarchive cannot convert."""
    with tarfile.open(folder / "data.tar", "w", format=tarfile.GNU_FORMAT, encoding="CP936") as tar:
        for number in range(800):
            (folder / "sample").write_bytes(os.urandom(100_000))
            tar.add(folder / "sample", f"猫{number % 2}/{number}.jpg")
    subprocess.run([program, "pack", "--name-encoding=CP936", "data.tar", "data.sqfs"], cwd=folder,
                   check=True)
    script = """if True:
        import pathlib, subprocess, sys, torch, torchvision
        files = torchvision.datasets.ImageFolder(
            "mount", loader=lambda path: len(pathlib.Path(path).read_bytes()))
        part = torch.utils.data.Subset(files, range(1, 800))
        loader = torch.utils.data.DataLoader(part, 16, shuffle=True, num_workers=2)
        assert files.classes == ["猫0", "猫1"] and sum(len(batch) for batch, _ in loader) == 799
        subprocess.run([sys.argv[1], "stats", "--json", "mount"])
    """
    counts = json.loads(subprocess.check_output(
        [program, "run", "-omemory=64M", "data.sqfs", "mount", "--", sys.executable, "-c", script,
         program], cwd=folder, timeout=120))
    assert counts["predicted_reads"] > 0.95 * counts["reads"]
