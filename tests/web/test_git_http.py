"""Stock Git against the daemon's port."""

import os

from support import cli, cli_json, commit, git, run

from swarmd import SwarmConsensus


def test_clone_propose_vote_and_verify(serve, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("GIT_TERMINAL_PROMPT", "0")
    site = serve("abc")
    swarm, url = site.swarm, f"{site.url}/hub.git"
    clone = swarm.clone("a", url=url)
    commit(clone, {"large.txt": os.urandom(1_500_000).hex()})  # so that Git sends it in chunks
    pushed = run("git", "-C", clone, "push", "origin", "HEAD:proposals/large")
    assert "remote: large: 0.0 of 2.0" in pushed.stderr
    cli(swarm.clone("b", url=site.url), "vote", "large", "approve")
    with SwarmConsensus(url, keys=swarm.keys) as client:
        client.vote("large", "approve", "c")
        client.merge("large")
    git(clone, "-c", "protocol.version=0", "fetch")
    assert cli_json(clone, "verify")["decisions"] == 1

    def push(refspec, *options, status=0):
        return run("git", "-C", clone, *options, "push", "origin", refspec, status=status).stderr

    with_token = ("-c", f"http.extraHeader=Authorization: Bearer {site.member_token}")
    assert "swarmd token --member" in push("HEAD:refs/heads/unsigned", status=1)
    push("HEAD:refs/heads/unsigned", *with_token)
    assert "swarmd token --member" in push(":unsigned", status=1)
    assert "only the node" in push("+HEAD:main", *with_token, status=1)

    for path in ("/hub.git/info/refs", "/hub.git/swarmd/node.key", "/hub.git/HEAD"):
        assert site.anyone.get(path).is_error
    # As through a proxy, where Git must ask for the token and send it as a password.
    proxied = ("git", "-c", "http.extraHeader=Host: hub.example", "ls-remote")
    assert "could not read Username" in run(*proxied, url, status=128).stderr
    assert "swarm/ledger" in run(*proxied, url.replace("//", f"//x:{site.member_token}@")).stdout
