"""Visit logging, against a receiver of our own."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import cli


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.visits.put(body | {"secret": self.headers["X-Visit-Trigger-Secret"]})
            server.answering.wait()
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.visits, server.answering = queue.Queue(), threading.Event()
        url = f"http://127.0.0.1:{server.server_port}/visits"
        server.env = {"VISITLOG_SERVICE_URL": url}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.answering.set()
        server.shutdown()


def test_only_pages_are_forwarded_and_none_waits_for_the_service(serve, receiver):
    site = serve("a", env=receiver.env | {"VISIT_TRIGGER_SECRET": "hush"})
    get = site.anyone.get
    for path in ("/api/agents", "/static/base.css", "/metrics", "/proposals/nothing", "/healthz"):
        get(path, headers={"Accept": "text/html"})
    get("/", headers={"X-Swarmd-Refresh": "1"})
    first = get("/members?private=1", headers={"X-Forwarded-For": "192.0.2.1, 192.0.2.2"})
    assert get("/members", headers={"If-None-Match": first.headers["etag"]}).status_code == 304
    get("/ledger", headers={"X-Forwarded-For": "<script>"})

    # All three pages were served while the service had answered nothing.
    receiver.answering.set()
    visits = [receiver.visits.get(timeout=30) for _ in range(3)]
    assert [(v["path"], v["status"], v["ip"], v["secret"]) for v in visits] == [
        ("/members", 200, "192.0.2.2", "hush"),
        ("/members", 304, "127.0.0.1", "hush"),
        ("/ledger", 200, "127.0.0.1", "hush"),
    ]


@pytest.mark.parametrize(("proxies", "visitor"), [("0", "127.0.0.1"), ("2", "2001:db8::1")])
def test_the_visitor_is_counted_from_the_trusted_end(serve, receiver, proxies, visitor):
    site = serve("a", env=receiver.env | {"VISITLOG_TRUSTED_PROXY_COUNT": proxies})
    site.anyone.get("/", headers={"X-Forwarded-For": "192.0.2.1, 2001:db8::1, 192.0.2.3"})
    visit = receiver.visits.get(timeout=30)
    assert (visit["ip"], visit["secret"]) == (visitor, None)


def test_a_bad_setting_is_named_at_the_start(swarm, receiver):
    env = receiver.env | {"VISITLOG_TRUSTED_PROXY_COUNT": "two"}
    assert "VISITLOG_TRUSTED_PROXY_COUNT" in cli(swarm.hub, "start", env=env, status=2).stderr
