"""What a user says about a file, because the file does not say it, or says it wrongly."""

import pkgutil
from typing import Any

from recon.defaults import READ_OPTIONS
from recon.errors import ReconError
from recon.formats.axes import parse_axes
from recon.options import CARTESIAN, NON_CARTESIAN
from recon.registry import imported
from recon.structures import Volume


class ReadOptions:
    """It has an attribute for each option of `defaults` that `reads`. The values are taken as checked."""

    def __init__(self, **values: Any) -> None:
        changed = {name: value for name, value in values.items() if value != READ_OPTIONS[name].default}
        self.given = {name: tuple(x) if isinstance(x, list) else x for name, x in sorted(changed.items())}
        parse_axes(self.axes)

    def __getattr__(self, name: str) -> Any:
        if name not in READ_OPTIONS:
            raise AttributeError(name)
        return self.given.get(name, READ_OPTIONS[name].default)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ReadOptions) and self.given == other.given

    def __hash__(self) -> int:
        return hash(tuple(self.given.items()))

    @property
    def definitions(self) -> list[Any]:
        """The user's own code among them."""
        return [imported(self.reader, "reader")] if self.reader else []

    def applied_to(self, volume: Volume) -> Volume:
        """The volume under the corrections among them."""
        kind = NON_CARTESIAN if volume.sampling.shots else CARTESIAN
        given = [option for name, option in READ_OPTIONS.items() if name in self.given]
        for option in given:
            is_turned_off = option.is_switch and not self.given[option.reads]
            if option.scans not in ("", kind) and not is_turned_off:
                raise ReconError(f"{self.as_flag(option.reads)} does not apply to a {kind} scan")
        for function in dict.fromkeys(option.mends for option in given if option.mends):
            volume = pkgutil.resolve_name(f"recon.formats.corrections.{function}")(volume, self)
        return volume

    def unused_by(self, formats: set[str]) -> list[str]:
        """The names of those that are given, and that none of these formats takes. Any can be said to hold k-space."""
        names = [name for name, value in self.given.items() if value != "kspace"]
        return [name for name in names if (takers := READ_OPTIONS[name].formats) and formats.isdisjoint(takers)]

    def as_flag(self, name: str) -> str:
        """An option as it is typed on the command line."""
        flag, value = READ_OPTIONS[name].flag, getattr(self, name)
        if isinstance(value, bool):
            return flag if value else flag.replace("--", "--no-")
        return " ".join([flag, *map(str, value if isinstance(value, tuple) else [value])])


def chosen_measurement(count: int, number: int) -> int:
    """The index of the measurement that `--measurement` names. The scan comes last, after any adjustments."""
    if number > count:
        raise ReconError(f"has no measurement {number}; it holds {count}")
    return (number or count) - 1
