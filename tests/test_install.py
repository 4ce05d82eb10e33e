"""The manual, the completion, and installing from the tarball."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from support import BUILD_DIR, SOURCE_DIR, STRIDEFS, need, stridefs, tool

PAGES = [SOURCE_DIR / "install/stridefs.1", SOURCE_DIR / "install/stridefs.conf.5"]
COMPLETION = SOURCE_DIR / "install/completion/stridefs"


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def commands():
    overview = stridefs("--help").stdout.split("Example")[0]
    names = re.findall(r"^  (\w+) ", overview, re.M)
    assert {"pack", "mount"} < set(names)
    return names


def options_of(command):
    lines = re.findall(r"^  (-.*)", stridefs(command, "--help").stdout, re.M)
    return {option for line in lines for option in re.findall(r"(?:^|, )(--?[\w-]+)", line)}


def settings():
    names = set(re.findall(r'^\t\{"(\w+)",', (SOURCE_DIR / "cli/settings.c").read_text(), re.M))
    assert {"memory", "cache_dir"} < names
    return names


def entries(roff):
    """The words that head a page's entries."""
    heads = re.findall(r"^\.T[PQ]\n(.*)", roff.replace("\\-", "-"), re.M)
    return {word for head in heads for word in head.split()}


def complete(*words):
    script = ('. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); '
              '_stridefs "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"')
    return set(run("bash", "-c", script, COMPLETION, STRIDEFS, *words).stdout.split())


def test_the_manual_has_every_command_and_option():
    common, *sections = PAGES[0].read_text().split("\n.SS ")
    sections = {section.split()[0]: section for section in sections}
    assert set(sections) == set(commands())
    for command, section in sections.items():
        assert options_of(command) - entries(common) == {
            word for word in entries(section) if word.startswith("-")}, command


def accepted_options(*sources):
    return {f"--{name}" for source in sources
            for name in re.findall(r'\{"([\w-]+)", \w+_argument', source.read_text())}


def test_the_help_has_every_long_option_and_an_example():
    anywhere = {"--help"}.union(*map(options_of, commands()))  # some commands share a table
    assert {"--force", "--json"} < accepted_options(*SOURCE_DIR.glob("cli/*.c")) <= anywhere
    for command in commands():
        assert accepted_options(SOURCE_DIR / f"cli/{command}.c") <= options_of(command), command
        assert re.search(rf"Examples?:\n  .*stridefs {command}", stridefs(command, "-h").stdout)


def test_the_manual_has_every_setting():
    assert settings() <= entries(PAGES[1].read_text())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual_formats_without_warnings(page):
    assert run(tool("groff"), "-man", "-Tutf8", "-ww", "-z", page).stderr == ""


def test_the_completion_has_every_command_option_and_setting():
    assert complete("") == {*commands(), "--help", "--version"}
    for command in commands():
        assert complete(command, "-") == options_of(command) | {"--help"}
    assert {word.rstrip("=") for word in complete("mount", "-o", "")} == settings()


def test_the_completion_knows_values_and_leaves_the_rest_to_the_shell():
    assert complete("run", "--shuffle", "ext") == {"extents"}
    assert complete("mount", "-o", "allow_other,mem") == {"allow_other,memory="}
    assert complete("mount", "-o", "memory", "=", "8G,all") == {"8G,allow_other"}
    assert complete("mount", "-o", "allow_other,predict", "") == set()
    assert "bash" in complete("run", "image", "folder", "--", "bas")
    assert complete("mount", "-f", "") == complete("run", "--", "ls", "-") == set()


def check_installation(prefix, work):
    """The hook has to load from this prefix, and the job has to read the mount."""
    for path in ["man/man1/stridefs.1*", "man/man5/stridefs.conf.5*", "stridefs/stridefs.conf",
                 "bash-completion/completions/stridefs"]:
        assert list((prefix / "share").glob(path)), path
    modules = [path.stem for path in (SOURCE_DIR / "python/stridefs_hook").glob("*.py")]
    assert sorted(modules) == sorted(
        path.stem for path in (prefix / "share/stridefs/hook/stridefs_hook").glob("*.py"))

    (work / "data").mkdir(parents=True)
    (work / "data/file").write_text("content")
    job = "import sys; print(sys.modules['stridefs_hook'].__file__, open('mount/file').read())"
    run(prefix / "bin/stridefs", "pack", "data", "data.sqfs", cwd=work)
    hook, content = run(prefix / "bin/stridefs", "run", "data.sqfs", "mount", "--", sys.executable,
                        "-B", "-c", job, cwd=work, timeout=60).stdout.split()
    assert os.path.samefile(hook, prefix / "share/stridefs/hook/stridefs_hook/__init__.py")
    assert content == "content"


@pytest.mark.timeout(900)
def test_the_tarball_builds_a_package_and_installs_into_any_prefix(tmp_path):
    need(os.path.exists("/dev/fuse"), "/dev/fuse")
    tool("dh")
    clean = {"PATH": os.environ["PATH"], "DEB_BUILD_OPTIONS": "noopt nostrip"}
    version = stridefs("--version").stdout.split()[1]
    tree = tmp_path / f"stridefs-{version}"

    run("make", "-C", BUILD_DIR, "dist", env=clean)
    run("tar", "xf", shutil.move(BUILD_DIR / f"{tree.name}.tar.gz", tmp_path), cwd=tmp_path)
    run("dpkg-buildpackage", "--build=binary", "--no-sign", cwd=tree, env=clean)
    run("make", "install", f"prefix={tmp_path}/prefix", cwd=tree, env=clean)
    shutil.rmtree(tree)
    check_installation(tmp_path / "prefix", tmp_path / "one")

    [package] = tmp_path.glob(f"stridefs_{version}_*.deb")
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    check_installation(tmp_path / "root/usr", tmp_path / "two")
    assert list(tmp_path.glob("root/usr/share/doc/stridefs/docs/packing.md*"))


def test_the_tarball_has_every_file_of_the_project(tmp_path):
    if not (SOURCE_DIR / ".git").exists():
        return pytest.skip("this is the tarball")
    run("make", "-C", BUILD_DIR, "distdir", f"distdir={tmp_path}/dist")
    tracked = run("git", "ls-files", cwd=SOURCE_DIR).stdout.splitlines()
    assert [path for path in tracked
            if not path.startswith(".") and not (tmp_path / "dist" / path).exists()] == []
