"""The swarm that the crash harnesses run, and what must hold of it afterwards."""

from collections import Counter

from support import Swarm, git

from swarmd.client.config_edits import set_policy
from swarmd.consensus.state import State
from swarmd.ledger.hub import Hub
from swarmd.ledger.replay import catch_up, entries_from, events_of
from swarmd.ledger.signatures import SigningKey
from swarmd.schema import events

# A proposal needs both other votes, so one that is lost also shows as a proposal that never lands.
MEMBERS = "abc"
# Each is the arguments of a `swarmd policy set`.
POLICIES = {"default": [], "checks": ["checks.tests.command=true"]}


def new_swarm(folder, policy="default"):
    keys = folder / "keys"
    keys.mkdir(parents=True)
    for name in MEMBERS:
        SigningKey.generate(keys / name, name)
    swarm = Swarm(folder, keys, MEMBERS)
    if POLICIES[policy]:
        swarm.land("policy", set_policy(POLICIES[policy]))
    return swarm


def voters_on(proposer):
    return MEMBERS.replace(proposer, "")


def is_settled(hub):
    return Hub(hub).waiting() == ({}, {})


def assert_took_effect_once(path, proposals, votes):
    """From the ledger and Git alone: the index is not asked."""
    hub, state = Hub(path), State()
    catch_up(hub.objects, state, hub.ledger())
    assert hub.ref("refs/heads/main") == state.position.head
    recorded = [e for entry in entries_from(hub.objects, hub.ledger()) for e in events_of(entry)]
    heard = Counter(event.commit for event in recorded if isinstance(event, events.Voted))
    assert [vote for vote in votes if heard[vote] != 1] == []
    subjects = git(path, "log", "--first-parent", "--merges", "--format=%s", "main").splitlines()
    landed = [subject.removeprefix("Merge ").partition(":")[0] for subject in subjects]
    assert sorted(name for name in landed if name != "policy") == sorted(proposals)
    git(path, "fsck", "--no-dangling")
