"""Waiting for a proposal's outcome without holding a thread."""

import time

from anyio import sleep, to_thread

from swarmd.client import SwarmConsensus
from swarmd.client.proposal_reports import ProposalReport, find_proposal

_BRANCH_WAIT_S = 2  # the protected branch moves just after the ledger


async def outcome(client: SwarmConsensus, name: str, timeout_s: float) -> ProposalReport:
    def is_undecided() -> bool:
        with client.connection.view() as view:
            return find_proposal(view.state, name).undecided

    give_up = time.monotonic() + timeout_s
    pauses = client.connection.pauses()
    while (undecided := await to_thread.run_sync(is_undecided)) and time.monotonic() < give_up:
        await sleep(min(next(pauses), give_up - time.monotonic()))
    return await to_thread.run_sync(client.wait, name, 0 if undecided else _BRANCH_WAIT_S)
