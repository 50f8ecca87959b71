"""What the port refuses, and that no client can hold up a merge."""

import select
import socket
from contextlib import ExitStack

import psutil
import pytest
from support import cli, cli_json, git, until

from swarmd.daemon.process import Http
from swarmd.models import store
from swarmd.web import limits
from swarmd.web.access import Access, Connection

TAKE_NO_TOKEN = {
    "/api/check", "/api/drafts/proposal", "/api/drafts/vote", "/api/proposals", "/api/votes",
}  # fmt: skip


def test_keys_take_the_operators_token_and_other_sites_get_nothing(serve):
    site = serve()
    described = site.get("/openapi.json")["paths"]
    acting = {path for path, item in described.items() if "post" in item} - TAKE_NO_TOKEN
    assert len(acting) > 15
    member = site.client(site.member_token)
    for path in (path.replace("{", "").replace("}", "") for path in acting):
        assert site.send(path, 401)["error"] == "unauthorized"
        assert member.post(path, json={}).status_code == 403
    assert site.client("0" * 64).post("/api/pause").status_code == 401
    assert site.anyone.post("/api/pause", auth=("x", site.token)).status_code == 403
    assert site.anyone.post("/api/pause", headers={"Cookie": f"swarmd={site.token}"}).is_error

    for foreign in (
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert site.operator.post("/api/pause", headers=foreign).status_code == 403
        assert site.anyone.get("/api/agents", headers=foreign).status_code == 403
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}
    assert site.anyone.get("/", headers=link).status_code == 200
    assert site.get("/api/queue")["paused_by"] is None

    for host in ("rebound.example", "127.0.0.1.example", "localhost.example:80", "["):
        for path in (
            "/",
            "/api/proposals",
            "/metrics",
            "/mcp",
            "/hub.git/info/refs",
            "/api/events",
        ):
            assert site.anyone.get(path, headers={"Host": host}).status_code == 401
    for path, status in (
        ("/healthz", 200),
        ("/static/base.css", 200),
        ("/healthz.git/info/refs", 401),
    ):
        assert site.anyone.get(path, headers={"Host": "x"}).status_code == status
    assert member.get("/api/proposals", headers={"Host": "proxied.example"}).status_code == 200
    assert site.anyone.get("/", headers={"Host": f"localhost:{site.port}"}).status_code == 200

    assert (site.swarm.hub / "swarmd/http.token").stat().st_mode & 0o777 == 0o600
    renewed = cli_json(site.swarm.hub, "token", "--renew")["token"]
    site.post("/api/pause", 401)
    assert site.client(renewed).post("/api/pause").status_code == 200
    log = (site.swarm.hub / "swarmd/daemon.log").read_text()
    assert site.token not in log and renewed not in log and "level=error" not in log


@pytest.mark.parametrize(("listening", "local"), [("::1", True), ("0.0.0.0", False)])
def test_a_port_beyond_loopback_trusts_no_host_header(tmp_path, listening, local):
    request = Connection({"type": "http", "headers": [(b"host", b"[::1]:80")], "state": {}})
    assert Access(tmp_path, listening).is_local(request) == local
    assert Access(tmp_path, Http().host).is_local(request)


def test_paths_stay_inside_the_configured_folders(serve, tmp_path):
    site = serve("a")
    site.post("/api/record", agent_id="agent", swarm_id="s", fitness=1)
    shown, hidden = tmp_path / "shown", tmp_path / "hidden"
    for folder in (shown / "peft", hidden):
        folder.mkdir(parents=True)
    for folder in (shown, hidden):
        (folder / "file.gguf").write_text("x")
    (shown / "link.gguf").symlink_to(hidden / "file.gguf")
    (shown / "peft/adapter_config.json").symlink_to(hidden / "file.gguf")

    def preflight(path, status):
        body = {"agent_id": "agent", "adapter_path": str(path)}
        return site.post("/api/agents/adapter/preflight", status, **body)["message"]

    assert "swarmd.files" in preflight(shown / "file.gguf", 403)
    git(site.swarm.hub, "config", "swarmd.files", shown)
    assert "merged file" in preflight("file.gguf", 409)  # The path has passed.
    preflight("missing.gguf", 404)
    outside = (hidden / "file.gguf", hidden / "missing", "../hidden/file.gguf", "link.gguf", "a\0")
    for path in (*outside, "peft"):
        preflight(path, 403)
    for path in outside:
        site.post("/api/config", 403, model=str(path))
    site.post("/api/config", 404, model="swarmd/node.key")
    assert "node.key" not in [model.name for model in store.stored()]
    assert str(shown / "file.gguf") in site.get("/api/models")["files"]


def test_oversized_and_stalled_clients_delay_nothing(serve):
    site = serve("abc")

    def begin(path, length):
        connection = stack.enter_context(socket.create_connection(("127.0.0.1", site.port), 60))
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n"
        connection.sendall(f"{head}Content-Type: application/json\r\n\r\n{{".encode())
        return connection

    with ExitStack() as stack:
        assert b" 413 " in begin("/api/votes", limits.MAX_BODY_BYTES + 1).recv(100)
        assert b" 413 " in begin("/api/proposals", limits.MAX_UPLOAD_BYTES + 1).recv(100)
        chunks = (b" " * 65536 for _ in range(17))
        assert site.anyone.post("/api/votes", content=chunks).json()["error"] == "too_large"
        assert site.anyone.post("/api/votes", content=b"[" * 500_000).status_code == 400
        for _ in range(60):
            begin("/api/votes", 100)
        large = [
            begin("/api/proposals", limits.MAX_UPLOAD_BYTES) for _ in range(limits.MAX_UPLOADS + 1)
        ]
        assert b" 429 " in select.select(large, [], [], 60)[0][0].recv(100)
        assert site.get("/api/queue")["queued"] == []

        [server] = psutil.Process(site.pid).children()
        server.suspend()
        site.swarm.client.merge(site.swarm.passed())
        server.kill()
    assert until(lambda: not server.is_running())
    assert site.client().get("/api/proposals/change").json()["state"] == "merged"

    [server] = psutil.Process(site.pid).children()
    psutil.Process(site.pid).kill()
    until(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
    cli(site.swarm.hub, "start", f"--port={site.port}")


def test_a_taken_port_costs_no_daemon(make_swarm, keys):
    first, second = make_swarm("a"), make_swarm("a")
    ports = [cli_json(swarm.hub, "start")["port"] for swarm in (first, second)]
    assert len(set(ports)) == 2
    before = cli_json(first.hub, "restart", "--as=a", f"--key={keys / 'a'}")
    assert "cannot listen" in cli(first.hub, "restart", f"--port={ports[1]}", status=1).stderr
    assert cli_json(first.hub, "status")["pid"] == before["pid"]
    assert f"Dashboard, as a: {before['url']}/#" in cli(first.hub, "restart").stdout
    assert cli_json(first.hub, "restart", "--no-http")["port"] is None
    assert cli_json(first.hub, "restart")["port"] is None
