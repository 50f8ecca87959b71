"""The ways in which a run ends with no verdict on its command."""

from swarmd.schema.errors import SwarmError


class NoSandbox(SwarmError):
    """The sandbox could not be set up, so the command never started."""


class Cancelled(Exception):
    """The caller no longer wants the result."""
