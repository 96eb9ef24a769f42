"""What a run was trained and validated with, beyond its config. A checkpoint keeps it, as hashes."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from recon.provenance.lineage import Lineage, Tokens


@dataclass(frozen=True)
class RunInputs:
    """Whatever is empty is not known, and so counts as unchanged."""

    train_names: int = 0  # of the training volumes, with their lengths
    train_stamps: Sequence[str] = ()  # of each one's content
    val_names: int = 0  # likewise, with the masks and the metric
    val_stamp: str = ""
    others: Mapping[str, str] = field(default_factory=dict)  # by what messages call them, such as "your code"

    def validates_as(self, earlier: "RunInputs") -> bool:
        return self.val_names == earlier.val_names and earlier.val_stamp in ("", self.val_stamp)

    def others_changed_since(self, earlier: "RunInputs") -> list[str]:
        return [name for name, now in self.others.items() if now and earlier.others.get(name, "") not in ("", now)]


@dataclass(frozen=True)
class History:
    """All that a run's checkpoints say of where they come from."""

    inputs: RunInputs
    lineage: Lineage
    validated_on: Tokens
    changes: Sequence[str] = ()  # to how it trained, with the step of each
    began_unchecked: bool = False  # whether it began under a version that let its splits overlap

    def record(self, is_best: bool) -> dict[str, Any]:
        """The validation data has had a say in the best checkpoint alone."""
        own = self.lineage.including(chosen_on=self.validated_on) if is_best else self.lineage
        return {
            "inputs": asdict(self.inputs),
            "lineage": own.record(),
            "lineage_of_run": self.lineage.record() if is_best else None,
            "changes": list(self.changes),
            "began_unchecked": self.began_unchecked,
        }
