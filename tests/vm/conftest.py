import pytest

from tests.vm.lab import lab


@pytest.fixture(scope="session")
def guests(tmp_path_factory):
    with lab(tmp_path_factory.mktemp("vm")) as both:
        yield both


@pytest.fixture(autouse=True)
def journals(guests):
    yield
    for guest in guests:
        journal = guest.run("journalctl -u 'railwatch-*' --no-pager -n 60")
        print(journal)
        assert "Traceback" not in journal
