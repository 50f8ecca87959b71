"""The node: it watches the hub, writes the ledger and runs model jobs."""
