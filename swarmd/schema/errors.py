"""The errors that users see. Each message names the cause and the next step."""


class SwarmError(Exception):
    """Something that could not be done, told in words fit for a user."""


class Misuse(SwarmError):
    """The arguments are wrong, whatever the state of the swarm."""


class Refused(SwarmError):
    """A push, statement or configuration breaks a rule."""


class NotFound(Refused):
    """There is no proposal, agent or entry of that name."""


class Early(Refused):
    """A statement about something that has not arrived yet. It may still come to count."""


class Moot(Refused):
    """A valid statement that changes nothing, such as a repeat or a vote after the decision."""


class BadLedger(SwarmError):
    """The ledger is not what the rules produce, or does not extend the one verified before."""


class ModelError(SwarmError):
    """A model or adapter is missing or corrupt, or a job on it failed."""


class MissingExtra(ModelError):
    """The libraries for inference or training are not installed."""
