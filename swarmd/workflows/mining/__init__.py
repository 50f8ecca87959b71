"""Suites built from the repository itself. Each is balanced, so no fixed answer scores well."""

from swarmd.workflows.mining.commit_types import commit_types
from swarmd.workflows.mining.reviews import reviews
from swarmd.workflows.mining.tasks import Mined

__all__ = ["Mined", "commit_types", "reviews"]
