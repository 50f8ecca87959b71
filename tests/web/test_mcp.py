"""The official MCP client, against `swarmd mcp` and the daemon's port."""

import asyncio
import os

from support import commit


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    return result.content[0].text if result.is_error else result.structured_content


def test_agents_propose_read_vote_and_wait(serve):
    from mcp import Client, StdioServerParameters

    site = serve("abc")
    swarm = site.swarm
    clone = swarm.clone("b", url=site.url)

    async def scenario():
        command = StdioServerParameters(
            command="swarmd", args=["-C", str(clone), "mcp"], env=dict(os.environ)
        )
        async with Client(command) as agent, Client(f"{site.url}/mcp", mode="legacy") as reader:
            reading = {"list_proposals", "read_proposal", "wait", "why_blocked"}
            for client, names in ((reader, reading), (agent, {*reading, "propose", "vote"})):
                assert {tool.name for tool in (await client.list_tools()).tools} == names

            made = await call(agent, "propose", description="Add notes", files={"notes": "hi\n"})
            assert (made["name"], made["proposer"]) == ("add-notes", "b")
            blocked = await call(reader, "why_blocked", name="add-notes")
            assert "more approving weight" in blocked["blocked_by"][0]
            assert (await call(agent, "wait", name="add-notes", timeout_seconds=0))[
                "state"
            ] == "open"
            waiting = asyncio.create_task(call(reader, "wait", name="add-notes"))
            await asyncio.to_thread(swarm.vote, "add-notes", "ac")
            assert (await waiting)["merge_commit"]

            swarm.propose("long", {"long.txt": "line\n" * 15_000})
            [listed] = (await call(agent, "list_proposals", awaiting="b"))["proposals"]
            first = await call(agent, "read_proposal", name=listed["name"])
            rest = await call(
                agent, "read_proposal", name="long", diff_offset=first["next_diff_offset"]
            )
            assert first["diff"] + rest["diff"] == swarm.client.show("long").diff
            revised = swarm.propose("long", {"long.txt": "short\n"})
            vote = {"name": "long", "vote": "approve", "reason": "Fine."}
            assert "has moved" in await call(agent, "vote", **vote, revision=first["revision"])
            assert (await call(agent, "vote", **vote, revision=revised.revision))["voter"] == "b"

            commit(clone, {"committed.txt": "x\n"})
            assert "give `files`" in await call(agent, "propose", description="Commit")
            assert (await call(agent, "propose", description="Commit", name="own"))[
                "state"
            ] == "open"
            assert "no proposal" in await call(agent, "read_proposal", name="nothing")

    asyncio.run(scenario())
    assert swarm.verify_fresh_clone().ok
