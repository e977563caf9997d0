"""Fixtures for real servers, and a relay that breaks the network in front of one."""

import socket
import threading
import time
from contextlib import ExitStack, suppress

import pytest

from benchmarks import servers


@pytest.fixture(scope="session")
def start_server(missing):
    with ExitStack() as running:

        def start(server):
            try:
                return running.enter_context(server)
            except servers.NotInstalled as error:
                missing(str(error))

        yield start


@pytest.fixture(scope="session")
def postgres(start_server):
    return start_server(servers.Postgres())


@pytest.fixture(scope="session")
def redis(start_server):
    return start_server(servers.Redis())


@pytest.fixture(params=["postgres", "redis"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "postgres", "redis"])
def new_store(request, monkeypatch):
    """Point the environment at an empty store of each kind. Call it for another empty one."""

    def point():
        if request.param != "sqlite":
            url = request.getfixturevalue(request.param).new_url()
            monkeypatch.setenv("AGENTREACH_STATE_URL", url)

    point()
    return point


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


class Relay:
    """Passes bytes to a server of the test's own, until it is cut or told to lose a reply."""

    def __init__(self, port):
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._open, self._cutting = [], threading.Lock()
        self.is_cut = False
        self.loses_reply = lambda request: False
        self.lost = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def reroute(self, url):
        return url.replace(f":{self._target}", f":{self.port}")

    def cut(self):
        with self._cutting:
            self.is_cut = True
            _hang_up(*self._open)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.cut()
        _hang_up(self._listener)

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                with self._cutting:
                    if self.is_cut:
                        client.close()
                    else:
                        self._join(client, socket.create_connection(("127.0.0.1", self._target)))

    def _join(self, client, server):
        self._open += [client, server]
        doomed = threading.Event()
        for ends in ((client, server, doomed, True), (server, client, doomed, False)):
            threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, source, sink, doomed, is_request):
        with suppress(OSError):
            while data := source.recv(2**16):
                if is_request and self.loses_reply(data):
                    doomed.set()
                elif not is_request and doomed.is_set():
                    self.lost += 1
                    break
                sink.sendall(data)
        _hang_up(source, sink)


def _hang_up(*sockets):
    for end in sockets:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        end.close()
