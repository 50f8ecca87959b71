"""Looking at proposals, weights and the ledger, and checking them."""

import re
from collections.abc import Mapping
from contextlib import suppress

import click
from msgspec.structs import replace

from swarmd.client import SwarmConsensus
from swarmd.client.proposal_reports import ProposalReport
from swarmd.client.reports import WeightReport
from swarmd.commands.common import json_option, print_json, print_table, say
from swarmd.commands.completion import proposal_argument
from swarmd.consensus.scope import DEFAULT_RULE
from swarmd.schema.errors import Misuse
from swarmd.schema.values import counted, printable

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command("list")
@click.option("--all", "decided", is_flag=True, help="Include decided proposals.")
@json_option
def list_proposals(decided: bool, as_json: bool) -> None:
    """List the undecided proposals."""
    found = SwarmConsensus().proposals(decided=decided)
    if as_json:
        print_json(found)
    elif found:
        print_table(
            ("name", "state", "proposer", "approve", "needs", "title"),
            ((p.name, p.state, p.proposer, _share(p), _needs(p), p.title) for p in found),
        )
    else:
        say(f"No {'' if decided else 'undecided '}proposals. Make one with `swarmd propose NAME`.")


def _needs(found: ProposalReport) -> object:
    return found.needed_weight or counted(found.min_approvals, "approval")


@click.command()
@proposal_argument
@json_option
def show(name: str, as_json: bool) -> None:
    """Show a proposal: each vote, what still blocks it, and its diff."""
    found = SwarmConsensus().show(name)
    if as_json:
        print_json(found)
        return
    facts = {
        "proposal": f"{found.name} ({found.state})",
        "proposer": found.proposer,
        "revision": found.revision,
        "topic": found.topic,
        "approve": f"{_share(found)}, needs {found.needed_weight}"
        if found.needed_weight
        else _share(found),
        "approvals": f"{found.approvals}, needs {found.min_approvals}",
        "deadline": found.deadline if found.undecided else None,
        "waiting for": ", ".join(found.waiting_for),
        "reverts": ", ".join(found.reverts),
        "instead of": found.alternative_to,
        "rivals": ", ".join(found.rivals),
        "merge": found.merge_commit,
        "filed as": found.decision_file,
    }
    say(*(f"{label:<12}{value}" for label, value in facts.items() if value))
    say(*(f"{'blocked by':<12}{' '.join(blocker.splitlines())}" for blocker in found.blocked_by))
    _quote(found.description)
    if [rule.rule for rule in found.rules] != [DEFAULT_RULE]:
        _print_rules(found)
    _print_checks(found)
    if found.votes:
        rows = (
            (v.voter, v.vote, v.weight, "voted both ways" if v.contradicted_by else v.reason)
            for v in found.votes
        )
        print_table(("voter", "vote", "weight", "reason"), rows)
        say("")
    lines = printable(found.diff or "").removesuffix("\n").split("\n")
    click.echo("\n".join(click.style(line, fg=_DIFF_COLOURS.get(line[:1])) for line in lines))


def _quote(text: str) -> None:
    """Indented, so that it cannot pass for swarmd's own lines."""
    say("", *(f"    {line}".rstrip() for line in text.splitlines()), "")


def _print_rules(found: ProposalReport) -> None:
    rows = (
        (
            r.rule,
            "yes" if r.met else "no",
            f"{r.approvals} of {r.voters}, needs {r.min_approvals}",
            f"{r.approve_weight} of {r.total_weight}, needs {r.needed_weight}"
            if r.needed_weight
            else None,
        )
        for r in found.rules
    )
    print_table(("rule", "met", "approvals", "weight"), rows)
    say("")


def _print_checks(found: ProposalReport) -> None:
    if not found.checks:
        return
    rows = ((c.check, c.state, c.signer, c.coverage, c.quality, c.tree) for c in found.checks)
    print_table(("check", "state", "by", "coverage", "quality", "tree"), rows)
    say("")
    for check in found.checks:
        if check.log:
            say(f"The log of {check.check}:")
            _quote(check.log)


def _share(found: ProposalReport) -> str:
    percent = f" ({found.approve_weight / found.total_weight:.0%})" if found.total_weight else ""
    return f"{found.approve_weight} of {found.total_weight}{percent}"


@click.command()
@click.option("--topic", help="Count only history on this topic's paths.")
@json_option
def weights(topic: str | None, as_json: bool) -> None:
    """Show each member's weight and how it was earned."""
    (print_json if as_json else print_weights)(SwarmConsensus().weights(topic))


def print_weights(found: Mapping[str, WeightReport]) -> None:
    print_table(
        ("member", "weight", "base", "commits", "merged", "days", "roles"),
        (
            (n, w.weight, w.base, w.commits, w.merged, w.days, " ".join(w.roles))
            for n, w in found.items()
        ),
    )


@click.command()
@click.option("-n", "--limit", type=click.IntRange(min=1), help="Show only the newest entries.")
@click.option("--search", metavar="WORDS", default="", help="Only entries with all these words.")
@json_option
def log(limit: int | None, search: str, as_json: bool) -> None:
    """Show the ledger, newest entry first."""
    entries = SwarmConsensus().log(limit, search=search)
    if as_json:
        print_json(entries)
        return
    rows = ((e.number, e.time, event["text"]) for e in entries for event in reversed(e.events))
    print_table(("entry", "time", "event"), rows)


@click.command()
@click.option("--after", type=click.IntRange(min=-1), metavar="N", help="Start after this entry.")
@click.option("--proposal", metavar="NAME", help="Show only this proposal's events.")
@json_option
def watch(after: int | None, proposal: str | None, as_json: bool) -> None:
    """Print each event as the ledger records it, until interrupted."""
    with suppress(KeyboardInterrupt):
        for entry in SwarmConsensus().watch(after):
            events = [e for e in entry.events if proposal in (None, e.get("proposal"))]
            if not as_json:
                say(*(f"{entry.number}  {entry.time}  {event['text']}" for event in events))
            elif events:
                print_json(replace(entry, events=events), one_line=True)


@click.command()
@click.option("--genesis", metavar="ID", help="Also require this to be the ledger's first commit.")
@click.option(
    "--full", is_flag=True, help="Start from the genesis, not the last entry verified here."
)
@json_option
def verify(genesis: str | None, full: bool, as_json: bool) -> None:
    """Re-check every signature, weight, tally, merge and gate decision, offline."""
    if genesis is not None and not re.fullmatch("[0-9a-fA-F]{40}", genesis):
        raise Misuse("--genesis takes all 40 digits of the id that `swarmd status` shows")
    audit = SwarmConsensus().verify(genesis, full=full)
    if as_json:
        print_json(audit)
    elif audit.ok:
        entries, decisions = counted(audit.entries, "entry"), counted(audit.decisions, "decision")
        say(f"Verified {entries} and {decisions}.")
        say(f"Genesis: {audit.genesis}", f"{audit.branch}: {audit.head}")
    else:
        say(f"Verification failed: {audit.error}", err=True)
    raise SystemExit(0 if audit.ok else 1)
