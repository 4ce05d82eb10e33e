"""Runs each case of each C test program."""

import subprocess
import tempfile

import pytest

from support import BUILD_DIR, SOURCE_DIR


def unit_cases():
    for source in sorted((SOURCE_DIR / "tests/unit").glob("*.c")):
        if "TEST_MAIN" in source.read_text():
            program = BUILD_DIR / "tests/unit" / source.stem
            for case in subprocess.check_output([program], text=True).split():
                yield pytest.param(program, case, id=f"{source.stem}.{case}")


@pytest.mark.parametrize("program, case", unit_cases())
def test_unit(program, case, tmp_path):
    folder = tempfile.mkdtemp(dir=tmp_path)
    result = subprocess.run([program, case], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
