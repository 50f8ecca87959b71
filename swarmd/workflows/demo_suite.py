"""The demo's suite: sort generated commit subjects by the kind of change that they describe.

The kinds are equally common, so an agent that always gives one answer scores about 0.25.
"""

from swarmd.schema.suite import Task, sample

STRONG_PROMPT = "Classify the commit message. Answer with one word: docs, bug, feature or test."
WEAK_PROMPT = "You review commits. When in doubt, answer test."
GATE_THRESHOLD = "0.45"
GATE_FLOOR = "0.3"

_TASKS_PER_KIND = 80
_COMPONENTS = (
    "the cache", "the parser", "the scheduler", "the login page", "the exporter", "the queue",
    "the search index", "the uploader", "the rate limiter", "the dashboard", "the router",
    "the mailer", "the installer", "the billing job", "the config loader", "the webhook",
)  # fmt: skip
_PHRASES = {
    "feature": (
        "add dark mode to {}",
        "add a new option to {}",
        "support plugins in {}",
        "introduce streaming in {}",
        "let users customise {}",
        "implement bulk actions for {}",
    ),
    "bug": (
        "fix a crash in {}",
        "fix a memory leak in {}",
        "stop {} from hanging",
        "correct a wrong result in {}",
        "repair broken retries in {}",
        "resolve an error in {}",
    ),
    "docs": (
        "document {}",
        "describe {} in the readme",
        "write a guide to {}",
        "update the documentation of {}",
        "explain {} in the manual",
        "reword the tutorial on {}",
    ),
    "test": (
        "add unit tests for {}",
        "test {} with empty input",
        "raise test coverage of {}",
        "write an integration test for {}",
        "assert the output of {}",
        "mock the clock when testing {}",
    ),
}


def tasks() -> list[Task]:
    drawn = []
    for kind, phrases in _PHRASES.items():
        every = [Task(phrase.format(part), kind) for phrase in phrases for part in _COMPONENTS]
        drawn += sample(every, _TASKS_PER_KIND, seed="demo")
    return drawn
