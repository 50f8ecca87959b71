"""The gate and model settings, the models on this machine, and suites."""

from pathlib import PurePath
from typing import Literal

from msgspec import Struct

from swarmd.client import config_edits
from swarmd.client.config_edits import Change
from swarmd.client.proposal_reports import ProposalReport
from swarmd.models import extras, store
from swarmd.models.jobs import Progress
from swarmd.models.store import StoredModel
from swarmd.models.suite_files import parse_tasks
from swarmd.schema.errors import MissingExtra
from swarmd.schema.suite import Scoring
from swarmd.web.api.routes import Body, acts, reads
from swarmd.web.background import TaskState
from swarmd.web.errors import Problem
from swarmd.web.limits import MAX_UPLOAD_BYTES
from swarmd.web.site import Site, TheSite
from swarmd.workflows import demo_suite, mining
from swarmd.workflows.settings import Settings, SettingsChange, changed_values, current_settings


class Configured(Struct, frozen=True):
    config: Settings
    proposal: ProposalReport | None


class Pull(Body, frozen=True):
    model: str


class PullStatus(Struct, frozen=True):
    model: str
    state: TaskState
    progress: Progress | None
    error: Problem | None


class Models(Struct, frozen=True):
    models: list[StoredModel]
    files: list[str]
    folders: list[str]
    pulls: list[PullStatus]
    cannot_run: str | None


class SuiteReport(Struct, frozen=True):
    name: str
    scorer: str
    tasks: int
    sha256: str


class Suites(Struct, frozen=True):
    suites: list[SuiteReport]


class NewSuite(Body, frozen=True):
    name: str
    content: str
    scorer: Literal["choice", "exact", "contains", "regex", "numeric"] = "choice"
    file_name: str = "content"


class MadeSuite(Body, frozen=True):
    kind: Literal["commit-types", "reviews", "sample"]


def models_here(site: Site) -> Models:
    cannot_run = None
    try:
        extras.require("inference")
    except MissingExtra as error:
        cannot_run = str(error)
    pulls = [
        PullStatus(task.subject, task.state, task.progress, task.problem)
        for task in site.pulls.newest_first()
    ]
    folders = list(map(str, site.folders.roots()))
    return Models(store.stored(), site.folders.listed(), folders, pulls, cannot_run)


@reads("/config")
def show_config(site: TheSite) -> Settings:
    """The gate's settings, and the model that new agents get."""
    return current_settings(site.client.config().policy)


@acts("/config")
def change_config(site: TheSite, data: SettingsChange) -> Configured:
    """Proposes the fields given. `config` is what is then in force: alone, the change itself."""
    values = changed_values(site.client.config().policy, data, site.folders.pull)
    proposal = None
    if values:
        tables = " and ".join(dict.fromkeys(key.partition(".")[0] for key in values))
        edit = config_edits.set_policy_values(values)
        proposal = site.propose(Change(f"Set {tables} policy", edit))
    return Configured(current_settings(site.client.config().policy), proposal)


@reads("/models")
def list_models(site: TheSite) -> Models:
    """The stored models, the files in the configured folders, and the pulls started here."""
    return models_here(site)


@acts("/models/pull", 202)
def pull_model(site: TheSite, data: Pull) -> Models:
    """Starts pulling a model from Hugging Face, or from the configured folders."""
    extras.require("inference")
    site.pulls.start(data.model, lambda report: site.folders.pull(data.model, report))
    return models_here(site)


@reads("/suites")
def list_suites(site: TheSite) -> Suites:
    """The merged suites."""
    suites = site.client.config().suites.items()
    return Suites([SuiteReport(name, s.scoring.scorer, s.tasks, s.sha256) for name, s in suites])


@acts("/suites", request_max_body_size=MAX_UPLOAD_BYTES)
def add_suite(site: TheSite, data: NewSuite) -> ProposalReport:
    """Proposes a suite. `content` is the text of a JSONL or CSV file."""
    tasks = parse_tasks(data.content.encode(), PurePath(data.file_name), data.scorer)
    return site.propose(config_edits.suite_change(data.name, tasks, Scoring(data.scorer)))


@acts("/suites/make")
def make_suite(site: TheSite, data: MadeSuite) -> ProposalReport:
    """Proposes a suite mined from the repository, or the demo's generated one as `sample`."""
    if data.kind == "sample":
        tasks, account = demo_suite.tasks(), "Generated commit subjects of four kinds."
    else:
        with site.new_client() as client:
            tasks, account = mining.mine(client, data.kind)
    return site.propose(config_edits.suite_change(data.kind, tasks, Scoring("choice"), account))
