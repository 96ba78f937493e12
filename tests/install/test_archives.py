"""What the sdist and the wheel hold."""

import tarfile
import zipfile

import pytest

from tests.install.support import run

pytestmark = pytest.mark.full


@pytest.fixture
def tracked(repository):
    return set(run("git", "ls-files", cwd=repository).splitlines())


def test_the_sdist_holds_the_project_and_nothing_else(dist, tracked):
    (sdist,) = dist.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        files = {name.partition("/")[2] for name in archive.getnames()}
    assert files - tracked == {"PKG-INFO"}
    assert {name for name in tracked if name.startswith(("src/", "tests/", "docs/"))} <= files


def test_the_wheel_holds_the_package_with_its_data(dist, tracked):
    (wheel,) = dist.glob("*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        files = {f"src/{name}" for name in archive.namelist() if ".dist-info/" not in name}
    assert files == {name for name in tracked if name.startswith("src/")}
    assert {"src/tenure/py.typed", "src/tenure/compat/distribution/METADATA"} <= files
