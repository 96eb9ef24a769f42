"""The settings that a result depends on, by the roles of their keys."""

from collections.abc import Mapping
from typing import Any

from recon.config.node import flatten
from recon.defaults import has_role
from recon.options import Role


def affects_training(key: str) -> bool:
    return not has_role(key, Role.NO_RESULT | Role.TEST | Role.INPUT | Role.DESCRIBES_DATA)


def training_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flatten(config).items() if affects_training(key)}


def testing_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: x for key, x in flatten(config).items() if not has_role(key, Role.NO_RESULT | Role.TRAINING | Role.INPUT)
    }
