"""The HTTP API of a running daemon."""

from base64 import b64encode
from operator import itemgetter

import psutil
from prometheus_client.parser import text_string_to_metric_families
from support import cli_json, git, run, until
from web_support import Served, server_sent


def all_pages(site, path, **parameters):
    items, cursor = [], {}
    while True:
        page = site.get(path, limit=2, **parameters, **cursor)
        items += page["items"]
        if not page["next_cursor"]:
            return items
        cursor = {"cursor": page["next_cursor"]}


def test_reads_agree_with_the_command_line_and_page(serve):
    site = serve()
    swarm = site.swarm
    described = site.get("/openapi.json")["paths"]
    plain = [path for path, item in described.items() if "get" in item and "{" not in path]
    assert len(plain) > 12
    for path in set(plain) - {"/api/events"}:
        site.get(path)

    for number in range(5):
        swarm.propose(f"change-{number}", by="b")
    swarm.vote("change-1", "acd")
    assert site.get("/api/proposals/change-1/outcome")["state"] == "merged"
    swarm.vote("change-2", "c")
    assert site.get("/api/proposals/change-2") == cli_json(swarm.hub, "show", "change-2")
    names = sorted(found["name"] for found in all_pages(site, "/api/proposals"))
    assert names == ["change-0", "change-2", "change-3", "change-4"]
    assert len(all_pages(site, "/api/proposals", awaiting="c")) == 3
    assert [p["name"] for p in all_pages(site, "/api/proposals", decided=True)] == ["change-1"]
    assert site.get("/api/proposals/change-0/outcome", timeout=0)["state"] == "open"

    members = {member.pop("name"): member for member in all_pages(site, "/api/members")}
    assert members == cli_json(swarm.hub, "weights")
    assert (members["b"]["from_commits"], members["b"]["from_merged"]) == (0.01, 0.05)
    assert all_pages(site, "/api/ledger") == cli_json(swarm.hub, "log")
    [entry] = all_pages(site, "/api/ledger", search="MERGED change-1")
    assert entry["events"][-1]["event"] == "merged"
    assert site.get("/api/verify") == cli_json(swarm.hub, "verify")

    families = text_string_to_metric_families(site.anyone.get("/metrics").text)
    samples = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert samples["swarmd_decisions_total",] == 1
    assert samples["swarmd_proposals", "open"] == 4
    assert samples["swarmd_http_request_seconds_count", "GET", "/api/proposals/{name}", "200"] == 1

    assert site.get("/api/proposals/nothing", 404)["error"] == "not_found"
    assert "limit" in site.get("/api/ledger", 400, limit=0)["message"]
    site.get("/api/proposals", 404, awaiting="nobody")
    assert site.get("/api/nothing", 404)["error"] == "not_found"

    daemon = psutil.Process(site.pid)
    daemon.suspend()  # or it would put the branch back
    try:
        git(swarm.hub, "update-ref", "refs/heads/main", swarm.ref("proposals/change-0"))
        assert "did not land" in site.get("/api/verify")["error"]
        until(lambda: "Verification failed" in site.anyone.get("/ledger").text)
    finally:
        daemon.resume()


def test_a_decision_with_no_git_process(serve):
    site = serve("abc")
    content = {"files": {"a.txt": "text\n"}, "files_base64": {"b.bin": b64encode(b"\xff").decode()}}
    draft = site.send("/api/drafts/proposal", change="Add two files", proposer="b", **content)
    signed = {**draft, "signature": site.sign("b", draft["payload"])}
    site.swarm.client.merge(site.swarm.passed("meanwhile"))

    assert "not drafted" in site.send("/api/proposals", 400, **signed, files={"x": "y"})["message"]
    forged = {**draft, "signature": site.sign("c", draft["payload"])}
    assert (
        "not a signature of b" in site.send("/api/proposals", 409, **forged, **content)["message"]
    )
    odd = draft["payload"].replace("\ncommitter", "\nauthor <>\ncommitter")
    site.send("/api/proposals", 400, payload=odd, signature=site.sign("b", odd), **content)
    unchecked = {"change": "x", "proposer": "b", "files": {"lib/.GitModules": "x"}}
    assert "git push" in site.send("/api/drafts/proposal", 409, **unchecked)["message"]

    made = site.send("/api/proposals", **signed, **content)
    for voter in "ac":
        vote = {"proposal": made["name"], "revision": made["revision"], "voter": voter}
        payload = site.send("/api/drafts/vote", **vote, vote="approve")["payload"]
        signature = site.sign(voter, payload)
        site.send("/api/votes", 409, **vote, vote="reject", signature=signature)
        assert (
            site.send("/api/votes", **vote, vote="approve", signature=signature)["voter"] == voter
        )
    assert site.get("/api/proposals/add-two-files/outcome")["state"] == "merged"
    assert site.swarm.read("b.bin") == "\udcff"
    assert site.swarm.verify_fresh_clone().decisions == 2
    git(site.swarm.hub, "fsck", "--strict")


def test_in_a_team_actions_are_signed_as_the_member_and_become_proposals(serve):
    site = serve()
    swarm = site.swarm
    changed = site.post("/api/config", f_threshold=0.6)
    assert (changed["proposal"]["state"], changed["proposal"]["proposer"]) == ("open", "a")
    assert changed["config"]["f_threshold"] == 0.7
    assert (
        site.post(f"/api/proposals/{changed['proposal']['name']}/withdraw")["state"] == "withdrawn"
    )

    first = swarm.propose(by="b")
    second = swarm.propose(files={"other": "x"}, by="b")
    vote = "/api/proposals/change/vote"
    assert "has moved" in site.post(vote, 409, vote="approve", revision=first.revision)["message"]
    site.post("/api/pause", reason="Lunch")
    assert site.post(vote, vote="approve", revision=second.revision)["voter"] == "a"
    swarm.vote(second, "cd")
    queue = site.get("/api/queue")
    assert (queue["paused_by"], queue["queued"]) == ("a", ["change"])
    site.post("/api/proposals/change/veto")
    site.post("/api/resume")
    assert site.get("/api/proposals/change/outcome")["state"] == "rejected"


def test_alone_settings_take_effect_at_once_and_feed_the_gate(serve):
    site = serve("a")
    assert site.post("/api/config", **site.get("/api/config"))["proposal"] is None
    now = site.post("/api/config", window=3, niches=["x", "y"], adapter_type="qlora")["config"]
    assert (now["window"], now["adapter_type"], now["llm_source"]) == (3, "qlora", "gguf_local")
    assert "f_floor" in site.post("/api/config", 409, f_floor=2)["message"]
    assert "f_flor" in site.post("/api/config", 400, f_flor=0.2)["message"]

    assert "swarm" in site.post("/api/record", 400, agent_id="train", fitness=0.7)["message"]
    records = [site.post("/api/record", agent_id="train", swarm_id="s", fitness=0.7) for _ in "123"]
    assert [record["gate"]["passed"] for record in records] == [False, False, True]
    assert site.send("/api/check", agent_id="train")["mean_fitness"] == 0.7
    site.send("/api/check", 409, agent_id="train", swarm_id="other")
    assert len(site.get("/api/agents/train")["records"]) == 3
    assert "no merged file" in site.post("/api/agents/train/train/start", 409)["message"]

    rows = "".join(f"{number} mod 2;{number % 2}\r\n" for number in range(40))
    site.post("/api/suites", name="sums", content=f"\ufeffInput;Target\r\n{rows}")
    agent = {"swarm_id": "s", "suite": "sums", "prompt": "Add."}
    site.post("/api/agents", 400, agent_id="one", **agent)
    site.post("/api/config", evaluate_automatically=False)
    site.post("/api/config", llm_source="endpoint", endpoint="http://127.0.0.1:1/v1", model="m")
    for agent_id, niche in (("one", "x"), ("two", "y")):
        assert (
            site.post("/api/agents", agent_id=agent_id, niche=niche, **agent)["state"] == "merged"
        )
    assert [a["model"] for a in all_pages(site, "/api/agents")] == ["m", None, "m"]
    [spread] = site.get("/api/diversity")["swarms"]
    assert [step["phi"] for step in spread["history"]] == [0, 1] and spread["phi"] == 1
    assert "already" in site.post("/api/agents", 409, agent_id="one", **agent)["message"]
    site.post("/api/agents/two", prompt="Subtract.", niche="")
    assert itemgetter("prompt", "niche", "model")(site.get("/api/agents/two")) == (
        "Subtract.",
        None,
        "m",
    )
    assert "niche" in site.post("/api/config", 400, niches=["Upper"])["message"]
    assert "JSON object" in site.operator.post("/api/record").json()["message"]
    newcomer = {"name": "b", "key": site.swarm.public_key("b")}
    assert "votr" in site.post("/api/members", 400, **newcomer, roles=["votr"])["message"]
    assert site.post("/api/members", **newcomer)["state"] == "merged"
    assert site.get("/api/health")["swarms"] == cli_json(site.swarm.hub, "health")

    assert "model connect" in site.post("/api/eval-record", 409, agent_id="one")["message"]
    assert site.get("/api/eval-record/status")["state"] == "failed"
    assert site.get("/api/agents/train/status")["state"] == "idle"


def test_the_event_stream_resumes_where_it_broke(serve):
    site = serve("abc")
    swarm = site.swarm
    with site.anyone.stream("GET", "/api/events") as response:
        events = server_sent(response)
        assert next(events)[:2] == ("changed", 0)
        swarm.propose()
        kind, last, entry = next(event for event in events if event[0] == "entry")
        assert entry["events"][0]["text"] == "a proposed change"

    run("swarmd", "-C", swarm.hub, "stop")
    swarm.vote("change", "b")
    swarm.advance()
    swarm.vote("change", "c")
    site = Served(swarm)
    swarm.client.merge("change")
    missed = []
    with site.anyone.stream("GET", "/api/events", headers={"Last-Event-ID": str(last)}) as response:
        for kind, _, entry in server_sent(response):
            if kind == "changed":
                break
            missed.append(entry)
    assert missed == cli_json(swarm.hub, "log")[::-1][last + 1 :] and len(missed) > 1
    site.get("/api/events", 400, after=99)
    assert "--as" in site.post("/api/proposals/change/veto", 409)["message"]
