import pytest

from tests.package.package_tools import BUILD, cmake, run


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """The library, installed as the docs do it: in ~/.local, for a home of its own."""
    folder = tmp_path_factory.mktemp("home") / ".local"
    run(*cmake("--install", BUILD, "--component", "library", "--prefix", folder))
    return folder
