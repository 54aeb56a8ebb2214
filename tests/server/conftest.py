import contextlib

import pytest

from tests.server.harness import Server


@pytest.fixture
def new_server(home, tmp_path_factory):
    """Starts a server with these settings."""
    with contextlib.ExitStack() as stack:

        def start(**settings):
            return stack.enter_context(
                contextlib.closing(Server(tmp_path_factory.mktemp("server"), **settings).start())
            )

        yield start


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """With next to no settings, shared by the tests of a module."""
    with contextlib.closing(
        Server(tmp_path_factory.mktemp("server"), serve={"max_upload": "2Mi"}).start()
    ) as made:
        yield made
