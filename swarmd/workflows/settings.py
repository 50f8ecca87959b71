"""The policy's gate and model settings as one flat form."""

from decimal import Decimal
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, structs

from swarmd.schema.errors import Misuse
from swarmd.schema.policy import Method, Policy
from swarmd.schema.values import require_name
from swarmd.workflows.agent_files import Pull, Values, base_values, source_values

Source = Literal["gguf_local", "endpoint"]

_POLICY_KEYS = {
    "f_threshold": "gate.f_threshold",
    "f_floor": "gate.f_floor",
    "window": "gate.window",
    "phi_threshold": "gate.phi_threshold",
    "niches": "diversity.niches",
    "evaluation_tasks": "evaluation.tasks",
    "evaluate_automatically": "evaluation.automatic",
    "train_automatically": "training.automatic",
    "adapter_type": "training.method",
}


class Settings(Struct, frozen=True):
    f_threshold: Decimal
    f_floor: Decimal
    window: int
    phi_threshold: Decimal | None
    niches: tuple[str, ...]
    evaluation_tasks: int
    evaluate_automatically: bool
    train_automatically: bool
    adapter_type: Method
    llm_source: Source
    model: str | None
    endpoint: str | None
    training_base_model: str | None


class SettingsChange(Struct, frozen=True, forbid_unknown_fields=True):
    f_threshold: float | UnsetType = UNSET
    f_floor: float | UnsetType = UNSET
    window: int | UnsetType = UNSET
    phi_threshold: float | UnsetType | None = UNSET
    niches: tuple[str, ...] | UnsetType = UNSET
    evaluation_tasks: int | UnsetType = UNSET
    evaluate_automatically: bool | UnsetType = UNSET
    train_automatically: bool | UnsetType = UNSET
    adapter_type: Method | UnsetType = UNSET
    llm_source: Source | UnsetType = UNSET
    model: str | UnsetType | None = UNSET
    endpoint: str | UnsetType | None = UNSET
    training_base_model: str | UnsetType | None = UNSET


def current_settings(policy: Policy) -> Settings:
    places = {name: key.split(".") for name, key in _POLICY_KEYS.items()}
    models = policy.models
    return Settings(
        **{name: getattr(getattr(policy, table), key) for name, (table, key) in places.items()},
        llm_source="endpoint" if models.endpoint else "gguf_local",
        model=models.model,
        endpoint=models.endpoint,
        training_base_model=models.training_base_model,
    )


def changed_values(policy: Policy, change: SettingsChange, pull: Pull) -> dict[str, Any]:
    """By the policy's own keys, and only those that differ."""
    now = structs.asdict(current_settings(policy))
    given: dict[str, Any] = {}
    for name, value in structs.asdict(change).items():
        exact = Decimal(str(value)) if isinstance(value, float) else value
        if isinstance(exact, Decimal) and not exact.is_finite():
            raise Misuse(f"{name} is a number from 0 to 1, not {value}")
        if value is not UNSET and exact != now[name]:
            given[name] = exact
    for niche in given.get("niches", ()):
        require_name(niche, "niche")
    values = {key: given[name] for name, key in _POLICY_KEYS.items() if name in given}
    models = _models(policy, now | given, set(given), pull)
    return values | {
        f"models.{key}": value
        for key, value in models.items()
        if value != getattr(policy.models, key)
    }


def _models(policy: Policy, wanted: dict[str, Any], changed: set[str], pull: Pull) -> Values:
    values: Values = {}
    is_local = wanted["llm_source"] == "gguf_local"
    if is_local and wanted["endpoint"] and "endpoint" in changed:
        raise Misuse("an endpoint goes with llm_source `endpoint`")
    if not is_local and not (wanted["endpoint"] and wanted["model"]):
        raise Misuse("llm_source `endpoint` needs the endpoint's URL, and the model's name there")
    if changed & {"llm_source", "model", "endpoint"}:
        values |= source_values(wanted["model"], None if is_local else wanted["endpoint"], pull)
    same_base = wanted["training_base_model"] == policy.models.training_base_sha256 is not None
    if "training_base_model" in changed and not same_base:
        values |= base_values(wanted["training_base_model"], pull)
    elif values and values["model_sha256"] != policy.models.model_sha256:
        values |= base_values(None, pull)  # It fits one model.
    return values
