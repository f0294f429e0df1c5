"""A wheel, built from a copy of the tree, is whole and runs outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = ("tui", "engines", "sessions")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for folder in ("mltop", *FOLDERS):
        shutil.copytree(
            ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as archive:
        yield archive


def test_every_file_is_there_and_only_under_mltop(wheel):
    wanted = {
        f"mltop/{path.relative_to(ROOT)}"
        for folder in FOLDERS
        for path in (ROOT / folder).rglob("*.*")
        if "__pycache__" not in path.parts
    }
    assert wanted - set(wheel.namelist()) == set()
    assert {name.partition("/")[0] for name in wheel.namelist() if ".dist-info/" not in name} == {"mltop"}


def test_it_records_and_opens_an_example_from_elsewhere(wheel, tmp_path):
    wheel.extractall(tmp_path / "site")

    def python(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    assert python("-c", "import mltop.sessions; print(mltop.sessions.__file__)").startswith(str(tmp_path))
    python("-m", "mltop", "run", "--", "echo", "step 1 loss 2.5")
    assert "2.5" in python("-m", "mltop", "show", "last")
    assert "train/loss" in python("-m", "mltop", "show", "example:train")


def test_a_folder_named_mltop_does_not_hide_the_package(tmp_path):
    (tmp_path / "mltop").mkdir()
    done = subprocess.run([sys.executable, "-m", "mltop", "--version"], cwd=tmp_path, capture_output=True)
    assert done.stdout.startswith(b"mltop "), done.stderr
