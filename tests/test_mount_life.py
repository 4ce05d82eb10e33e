"""Mounting, unmounting and dying: as root, as an ordinary user, and the way fstab does it."""

import contextlib
import errno
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support import (STRIDEFS, TOOLS_DIR, control, daemon_pid, mounted, need, need_root, pack,
                     stats, stridefs, tool, wait_until)

NOBODY, SOMEBODY = 65534, 65533


@pytest.fixture
def image(tmp_path):
    source = tmp_path / "source"
    (source / "closed").mkdir(parents=True)
    (source / "public").write_text("public")
    (source / "closed/secret").write_text("secret")
    if os.geteuid() == 0:
        (source / "closed/secret").chmod(0)
        (source / "closed").chmod(0)
    return pack(source)


def is_mounted(folder):
    return f" {folder} " in Path("/proc/self/mounts").read_text()


def test_a_killed_daemon_is_named_and_the_next_mount_recovers(image, tmp_path):
    with mounted(image, tmp_path / "mount") as mount:
        os.kill(daemon_pid(mount), signal.SIGKILL)
        wait_until(lambda: "has ended" in stridefs("stats", mount, status=None).stderr)
        assert "whose daemon has ended" in stridefs("mount", image, mount).stderr
        assert (mount / "public").read_text() == "public"
    assert not is_mounted(mount)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT])
def test_a_signal_unmounts_even_while_a_file_is_open(image, tmp_path, ending):
    def block_signals():
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())

    mount = tmp_path / "mount"
    mount.mkdir()
    command = [STRIDEFS, "mount", "-f", image, mount]
    with subprocess.Popen(command, preexec_fn=block_signals) as daemon:
        try:
            wait_until(lambda: is_mounted(mount))
            held = os.open(mount / "public", os.O_RDONLY)
        finally:
            daemon.send_signal(ending)
        assert daemon.wait(timeout=30) == 0
    with contextlib.suppress(OSError):
        os.close(held)
    assert not is_mounted(mount)


def test_a_daemon_passes_over_the_warnings_of_a_scheduler(image, tmp_path):
    with mounted(image, tmp_path / "mount") as mount:
        for warning in signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU:
            os.kill(daemon_pid(mount), warning)
        assert (mount / "public").read_text() == "public"


def test_unmount_names_who_keeps_it_busy_and_lazy_goes_on_serving(image, tmp_path):
    with mounted(image, tmp_path / "my mount") as mount:
        with subprocess.Popen(["sh", "-c", "read line; cat public"], cwd=mount, text=True,
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
            assert f"sh ({user.pid})" in stridefs("unmount", mount, status=1).stderr
            stridefs("unmount", "--lazy", mount)
            assert os.listdir(mount) == []
            assert user.communicate("\n", timeout=30)[0] == "public"


def test_unmount_names_eight_who_have_a_file_open_or_mapped(image, tmp_path):
    mapper = ("import mmap, os; view = mmap.mmap(0, 0, prot=mmap.PROT_READ); os.close(0)\n"
              "os.closerange(3, 99); print(flush=True); import signal; signal.pause()")
    with mounted(image, tmp_path / "mount") as mount, contextlib.ExitStack() as stack:
        def start(*command):
            with open(mount / "public") as file:
                user = subprocess.Popen(command, stdin=file, stdout=subprocess.PIPE)
            stack.enter_context(user)
            stack.callback(user.kill)
            return user

        user = start(sys.executable, "-c", mapper)
        user.stdout.readline()
        assert f" ({user.pid}); end them" in stridefs("unmount", mount, status=1).stderr
        for _ in range(9):
            start("sleep", "600")
        complaint = stridefs("unmount", mount, status=1).stderr
        assert complaint.count(" (") == 8 and " and 2 more" in complaint


def test_unmount_waits_for_the_daemon_which_holds_nothing_of_its_caller(image, tmp_path):
    with open(tmp_path / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with mounted(image, tmp_path / "mount", pass_fds=[lock.fileno()]) as mount:
            pid = daemon_pid(mount)
            held = [os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").glob("[0-3]")]
            lock.close()
            with open(tmp_path / "lock") as again:
                fcntl.flock(again, fcntl.LOCK_EX | fcntl.LOCK_NB)
            assert held[:3] == ["/dev/null"] * 3
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        assert "zombie" in Path(f"/proc/{pid}/status").read_text()


def test_mistakes_are_refused_with_their_cause(image, tmp_path):
    with mounted(image, tmp_path / "mount") as mount:
        for arguments, status, cause in [
            (["mount", image, mount], 1, "already mounted"),
            (["mount", image, tmp_path / "absent"], 1, "No such file"),
            (["mount", image, image], 1, "Not a directory"),
            (["mount", tmp_path / "absent", tmp_path / "source"], 1, "No such file"),
            (["mount", image, tmp_path / "source", "-o", "log_file=/absent/log"], 1, "/absent/log"),
            (["mount", image, tmp_path / "source", "-o", "memroy=1G"], 2, "memory"),
            (["mount", image], 2, "an image and a folder"),
            (["mount", "-x", image, mount], 2, "-x"),
            (["mnt", image, mount], 2, "unknown command"),
            (["unmount", tmp_path], 1, "not a stridefs mount"),
            (["stats", tmp_path], 1, "not on a stridefs mount"),
            (["warm", "/dev/null"], 1, "not on a stridefs mount"),
        ]:
            assert cause in stridefs(*arguments, status=status).stderr
        assert not is_mounted(tmp_path / "source")


def test_a_malformed_control_message_is_harmless(image, tmp_path):
    with mounted(image, tmp_path / "mount") as mount:
        for command, length, code in [(99, 0, errno.EOPNOTSUPP), (2, 1 << 30, errno.EINVAL)]:
            with pytest.raises(OSError) as raised:
                control(mount, command, length)
            assert raised.value.errno == code
        assert stats(mount)["failed_reads"] == 0


@pytest.fixture
def in_namespace(image):
    """Runs a script in a mount namespace whose /dev/fuse and fuse.conf admit ordinary users."""
    need_root()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(STRIDEFS, folder)
        shutil.copy(image, folder / "my,image.sqfs")
        (folder / "fuse.conf").write_text("user_allow_other\n")
        for made in ("dev", "mount"):
            (folder / made).mkdir()
        os.chown(folder / "mount", NOBODY, NOBODY)
        folder.chmod(0o755)
        prelude = f"""
            set -e
            trap 'umount -l mount 2>/dev/null || true' EXIT
            mount -t tmpfs tmpfs dev && mknod -m 666 dev/fuse c 10 229
            mount --bind dev/fuse /dev/fuse && mount --bind fuse.conf /etc/fuse.conf
            export PATH={folder}:$PATH HOME={folder} XDG_CONFIG_HOME={folder}
            owner() {{ setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups "$@"; }}
            other() {{ setpriv --reuid {SOMEBODY} --regid {SOMEBODY} --clear-groups "$@"; }}
            refused() {{ if "$@" 2>&1; then exit 9; fi; }}
        """

        def run(script):
            result = subprocess.run([tool("unshare"), "-m", "sh", "-c", prelude + script],
                                    cwd=folder, capture_output=True, text=True, timeout=60)
            assert result.returncode == 0, result.stdout + result.stderr
            return result.stdout

        yield run


def test_an_ordinary_user_reads_everything_and_nobody_else_reads_anything(in_namespace):
    output = in_namespace("""
        owner stridefs mount my,image.sqfs mount
        owner cat mount/closed/secret
        refused other cat mount/public
        refused other stridefs stats mount
        refused other stridefs unmount mount
        owner stridefs unmount mount
        refused ls mount/public
    """)
    assert output.startswith("secret") and output.count("Permission denied") >= 2


def test_allow_other_admits_others_as_far_as_the_modes_do(in_namespace):
    output = in_namespace("""
        owner stridefs mount my,image.sqfs mount -o allow_other
        owner cat mount/closed/secret
        other cat mount/public
        other stridefs stats mount >/dev/null
        refused other cat mount/closed/secret
        owner stridefs unmount mount
    """)
    assert output.startswith("secretpublic") and "Permission denied" in output


# Prints whether a hint finds each file, and then the names that hints give for all the nodes.
HINTER = """
import contextlib, fcntl, os, struct, sys
def hint(kind, body):
    request = struct.pack("=IIQ", 1, kind, 0) + body
    message = bytearray(struct.pack("=II16360s", 6, len(request), request))
    fcntl.ioctl(os.open("mount", os.O_RDONLY), 0xc000b901 | len(message) << 16, message)
    return message[8:8 + struct.unpack_from("=II", message)[1]]
for path in sys.argv[1:]:
    print(any(hint(2, path.encode() + bytes(1))))
for node in range(1, 20):
    with contextlib.suppress(OSError):
        print(hint(3, struct.pack("=I", node)).decode())
"""


@pytest.mark.parametrize("user, found", [
    ("owner", "public team/notes own/secret own/../public link"),
    ("member", "public team/notes"),
    ("other", "public"),
])
def test_a_hint_tells_only_of_names_that_its_sender_may_list(in_namespace, user, found):
    paths = ["public", "team/notes", "own/secret", "own/../public", "link", "own/absent"]
    output = in_namespace(f"""
        umask 022
        mkdir source && mkdir -m 750 source/team && mkdir -m 700 source/own
        touch source/public source/team/notes source/own/secret && ln -s own/secret source/link
        stridefs pack -q source modes.sqfs
        member() {{ setpriv --reuid {SOMEBODY} --regid {SOMEBODY} --groups {NOBODY} "$@"; }}
        owner stridefs mount modes.sqfs mount -o allow_other
        {user} /usr/bin/python3 -c '{HINTER}' {" ".join(paths)}
    """).split()
    assert output[:len(paths)] == [str(path in found.split()) for path in paths]
    for path in paths[:3]:
        assert (path in output) == (path in found.split())


def test_the_mount_of_an_ordinary_user_goes_with_a_killed_run(in_namespace):
    output = in_namespace("""
        refused owner stridefs run my,image.sqfs mount -- sh -c 'cat mount/public; kill -9 $PPID'
        while grep -q "$PWD/mount" /proc/self/mounts; do sleep 0.05; done
    """)
    assert "public" in output


def test_a_helper_without_privileges_is_passed_over_and_its_options_work(in_namespace):
    need((TOOLS_DIR / "fuse2").exists(), "FUSE 2, which scripts/test installs")
    output = in_namespace(f"""
        cp /usr/bin/fusermount3 . && install -m 4755 '{TOOLS_DIR}/fuse2/sbin/fusermount' .
        mount --bind fusermount3 /usr/bin/fusermount3
        owner stridefs mount -f my,image.sqfs mount -o allow_root,auto_unmount & shell=$!
        until cat mount/public 2>/dev/null; do kill -0 $shell; sleep 0.05; done
        refused other cat mount/public
        kill -9 $(cat /proc/$shell/task/$shell/children)
        while grep -q "$PWD/mount" /proc/self/mounts; do sleep 0.05; done
        owner stridefs mount my,image.sqfs mount -o auto_unmount 2>&1 | cat
        owner stridefs unmount mount
        owner stridefs mount -f my,image.sqfs mount & shell=$!
        until owner cat mount/public 2>/dev/null; do kill -0 $shell; sleep 0.05; done
        kill $(cat /proc/$shell/task/$shell/children) && wait $shell
        refused grep "$PWD/mount" /proc/self/mounts
    """)
    assert output.count("publiccat") == 1 and "Permission denied" in output


def test_mount_and_fstab_find_the_program(in_namespace):
    output = in_namespace("""
        mount --bind "$PWD" /usr/local/bin
        mount -t fuse.stridefs my,image.sqfs mount -o memory=100M
        cat mount/public && umount mount
        echo "$PWD/my,image.sqfs $PWD/mount fuse.stridefs ro,nosuid,nofail,allow_other 0 0" >fstab
        mount -T fstab "$PWD/mount"
        other cat mount/public && grep "$PWD/mount" /proc/self/mounts && umount mount
    """)
    assert output.startswith("publicpublic/") and "/my,image.sqfs " in output


def test_what_is_missing_for_fuse_is_named_with_a_way_round(in_namespace):
    output = in_namespace("""
        mount --bind fuse.conf /usr/bin/fusermount3
        refused owner stridefs mount my,image.sqfs mount
        mount -t tmpfs tmpfs /dev && mknod /dev/null c 1 3
        refused stridefs mount my,image.sqfs mount
    """)
    assert "needs fusermount3" in output and "/dev/fuse is missing" in output
    assert "--device /dev/fuse" in output
