"""A member whose votes come from a model or an outside program."""

from swarmd.workflows.review.reviewer import Review, Reviewer

__all__ = ["Review", "Reviewer"]
