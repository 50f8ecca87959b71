"""Running untrusted commands under bubblewrap. docs/sandbox.md says what they can reach."""

from swarmd.sandbox.errors import Cancelled, NoSandbox
from swarmd.sandbox.runner import Limits, Run, run, why_unavailable

__all__ = ["Cancelled", "Limits", "NoSandbox", "Run", "run", "why_unavailable"]
