import shutil
import signal
import subprocess
import urllib.request

from support import LEDGER, cli, cli_json, commit, git

from swarmd.client.config_edits import set_policy


def test_start_status_restart_stop(swarm):
    assert not cli_json(swarm.hub, "status", status=1)["running"]
    started = cli_json(swarm.hub, "start", "--port", 0)
    assert cli_json(swarm.clone("a"), "status")["pid"] == started["pid"]
    for second in ("start", "run"):
        assert "already serves" in cli(swarm.hub, second, status=1).stderr

    restarted = cli_json(swarm.hub, "restart")
    assert restarted["pid"] != started["pid"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert direct.open(f"http://127.0.0.1:{started['port']}/healthz").status == 200
    assert "Stopped" in cli(swarm.hub, "stop").stdout
    assert "No daemon" in cli(swarm.hub, "stop").stdout
    assert "stopped" in cli(swarm.hub, "status", status=1).stdout


def test_run_logs_events_as_fields_and_ends_on_interrupt(swarm):
    command = ["swarmd", "-C", swarm.hub, "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
        assert "event=serving" in daemon.stderr.readline()
        swarm.vote(swarm.propose(), "bcd")
        merge = swarm.client.merge("change")
        daemon.send_signal(signal.SIGINT)
        log = daemon.stderr.read()
    assert daemon.returncode == 0
    assert f"event=merged proposal=change approve_weight=3.0 total_weight=4.0 commit={merge}" in log


def test_a_file_event_wakes_the_daemon_without_the_timer(swarm):
    script = "from swarmd import cli, daemon; import swarmd.daemon.node as n; n.RESCAN_S = 3600"
    command = ["python", "-c", f"{script}; cli.main()", "-C", swarm.hub, "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
        try:
            assert "event=serving" in daemon.stderr.readline()
            for name in ("first", "second"):
                tip = commit(swarm.clone("a"), {name: "x"})
                swarm.push("a", tip, f"refs/heads/proposals/{name}")
                swarm.vote(name, "bcd")
                assert swarm.client.wait(name, 30).state == "merged"
        finally:
            daemon.terminate()


def test_pushes_made_while_the_daemon_is_down_take_effect_even_once_packed(swarm):
    swarm.push("a", commit(swarm.clone("a"), {"file": "x"}), "refs/heads/proposals/change")
    proposal = swarm.client.show("change")
    for voter, weight in zip("bcd", ("1.0", "2.0", "3.0"), strict=True):
        said = swarm.push(voter, swarm.statement(voter, swarm.vote_message(proposal)))
        assert f"remote: change: {weight} of 4.0, needs 2.667" in said
    assert (
        "waits for the daemon" in cli(swarm.hub, "wait", "change", "--timeout=0", status=1).stdout
    )
    git(swarm.hub, "pack-refs", "--all")
    swarm.start()
    assert swarm.client.merge(proposal).commit == swarm.ref("main")
    assert git(swarm.hub, "for-each-ref", "refs/swarm", "refs/heads/proposals") == ""


def test_the_daemon_will_not_start_on_a_shortened_ledger(swarm):
    swarm.land()
    git(swarm.hub, "update-ref", LEDGER, swarm.genesis)
    assert "does not extend" in cli(swarm.hub, "start", status=1).stderr


def test_a_node_that_is_voted_out_hands_over_to_the_new_key(swarm):
    new_node = f"nodes.swarmd={swarm.public_key('g').strip()}"
    handover, after = swarm.propose("a-handover", set_policy([new_node])), swarm.propose("b-after")
    for proposal in (handover, after):
        swarm.vote(proposal, "bcd")
    assert "is not the swarm's node key" in cli(swarm.hub, "run", status=1).stderr
    assert (swarm.state(handover), swarm.state(after)) == ("merged", "queued")
    shutil.copy(swarm.keys / "g", swarm.hub / "swarmd/node.key")
    swarm.start()
    swarm.client.merge(after)
    assert swarm.verify_fresh_clone().ok


def test_a_hub_works_at_a_long_path_with_spaces_and_a_global_hooks_path(tmp_path, keys):
    hub, settings = tmp_path / ("long name " * 15) / "hub", tmp_path / "gitconfig"
    settings.write_text("[core]\nhooksPath = /dev/null\n[user]\nname = a\nemail = a@example.com\n")
    env = {"GIT_CONFIG_GLOBAL": str(settings)}
    cli(tmp_path, "init", hub, f"--member=a={keys}/a.pub", env=env)
    cli(hub, "start", env=env)
    try:
        git(tmp_path, "clone", "-q", hub, "clone")
        commit(tmp_path / "clone", {"file": "x"})
        git(tmp_path / "clone", "push", env=env, status=1)
        assert "event=push_refused" in (hub / "swarmd/daemon.log").read_text()
    finally:
        cli(hub, "stop")
