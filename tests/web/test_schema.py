"""schemathesis, on the daemon's own OpenAPI document."""

from support import run


def test_no_generated_request_gets_a_server_error_or_an_undocumented_answer(serve, tmp_path):
    site = serve("a", env={"HF_HUB_OFFLINE": "1"})  # or made-up model names would be looked up
    site.swarm.client.merge(site.swarm.propose())
    site.post("/api/record", agent_id="a1", swarm_id="s", fitness=0.5)
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    run(
        *("schemathesis", "run", f"{site.url}/openapi.json", f"--checks={checks}", "--seed=1"),
        *("--header", f"Authorization: Bearer {site.token}", "--exclude-path=/api/events"),
        *("--phases=coverage,fuzzing", "--max-examples=3", "--generation-database=none"),
        cwd=tmp_path,
    )
    assert "level=error" not in (site.swarm.hub / "swarmd/daemon.log").read_text()
    assert site.swarm.verify_fresh_clone().ok
