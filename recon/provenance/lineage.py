"""What weights were trained and chosen on, as tokens of scans and of people that name nobody."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recon.errors import ReconError
from recon.provenance import people
from recon.structures import Volume

TOKEN_DIGITS = 16


def token_of(samples: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(samples).tobytes()).hexdigest()[:TOKEN_DIGITS]


def with_own_token(volume: Volume) -> Volume:
    """A scan is known by the central line of its central slice, which an undersampled copy has too."""
    _, first_frames = volume.in_windows()[0]
    kspace = first_frames.read(volume.central_slice).kspace[:, 0]
    for samples in (kspace[..., kspace.shape[-1] // 2], kspace):
        if samples.any():
            return volume.with_origin(tokens=(*volume.origin.tokens, token_of(samples)))
    return volume


@dataclass(frozen=True)
class Tokens:
    """Of a set of scans."""

    scans: frozenset[str] = frozenset()
    people: frozenset[str] = frozenset()
    patterns: frozenset[str] = frozenset()  # by which the people were found in the names of the files

    @staticmethod
    def of(volumes: Iterable[Volume], patterns: Iterable[str] = ()) -> "Tokens":
        volumes = list(volumes)
        return Tokens(
            scans=frozenset(token for volume in volumes for token in volume.origin.tokens),
            people=frozenset(volume.origin.person for volume in volumes if volume.origin.person),
            patterns=frozenset(filter(None, patterns)),
        )

    def __or__(self, other: "Tokens") -> "Tokens":
        return Tokens(self.scans | other.scans, self.people | other.people, self.patterns | other.patterns)

    def has_scan(self, volume: Volume) -> bool:
        return not self.scans.isdisjoint(volume.origin.tokens)

    def has_person(self, volume: Volume) -> bool:
        tokens = {volume.origin.person}
        for pattern in self.patterns if volume.path else ():
            with suppress(ReconError):  # A file that is named otherwise is of another study.
                tokens.add(people.by_pattern(pattern, volume.path))  # type: ignore[arg-type]
        return not self.people.isdisjoint(tokens)

    def has(self, volume: Volume) -> bool:
        return self.has_scan(volume) or self.has_person(volume)

    def meet(self, other: "Tokens") -> bool:
        return bool(self.scans & other.scans or self.people & other.people)

    def record(self) -> dict[str, list[str]]:
        return {kind: sorted(x) for kind, x in vars(self).items()}

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> "Tokens":
        return Tokens(**{kind: frozenset(map(str, values)) for kind, values in record.items()})


@dataclass(frozen=True)
class Lineage:
    """That of a checkpoint includes that of the weights which its run started from."""

    trained_on: Tokens = field(default_factory=Tokens)
    chosen_on: Tokens = field(default_factory=Tokens)  # the validation data of a best checkpoint

    def including(self, trained_on: Tokens = Tokens(), chosen_on: Tokens = Tokens()) -> "Lineage":  # noqa: B008
        return Lineage(self.trained_on | trained_on, self.chosen_on | chosen_on)

    def of_scans_alone(self) -> "Lineage":
        """To share. Whoever knows an identifier could test it against a person's token; a scan's takes the scan."""
        return Lineage(Tokens(scans=self.trained_on.scans), Tokens(scans=self.chosen_on.scans))

    def record(self) -> dict[str, dict[str, list[str]]]:
        return {role: tokens.record() for role, tokens in vars(self).items()}

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> "Lineage":
        return Lineage(**{role: Tokens.from_record(lists) for role, lists in record.items()})


@dataclass(frozen=True)
class Calibration:
    """The gain that takes a model's own estimate of its error to the true one, and the data that it was found on."""

    gain: float = 0.0  # None was found.
    found_on: Tokens = field(default_factory=Tokens)

    def of_scans_alone(self) -> "Calibration":
        return Calibration(self.gain, Tokens(scans=self.found_on.scans))

    def record(self) -> dict[str, Any]:
        return {"gain": self.gain, "found_on": self.found_on.record()}

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> "Calibration":
        gain = float(record.get("gain", 0))
        if not 0 <= gain < math.inf:
            raise ValueError(gain)
        return Calibration(gain, Tokens.from_record(record.get("found_on", {})))
