"""Finds the .seq file of a Pulseq scan (Layton et al., Magn Reson Med 77(4), 2017), and plays it through pypulseq."""

import codecs
import hashlib
import re
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from recon.errors import ReconError, first_line
from recon.files.watch import Stamp, stamps
from recon.formats.raw.pulseq_pulses import ADC, EXCITING, RF, UNDEFINED, flip_angle, mark_refocusing, signal_phases

MAX_SEQUENCE_MIB = 256
MAX_SHAPE_SAMPLES = 2**26  # in all. A few bytes can declare a shape of any length.
EXTENSIONS = 6  # their place among the events of a block
INVERTING = "i"
MILLIMETRES = 5  # A field of view above this is not in metres. Early sequences gave millimetres.


@dataclass(frozen=True)
class Played:
    """What a sequence does, in metres and seconds. The samples of all its ADCs stand in one row."""

    k: np.ndarray  # [3, sample], in 1/m
    times: np.ndarray  # [sample]
    lengths: np.ndarray  # [ADC]: how many samples each has
    phases: np.ndarray  # [ADC]: that of the signal, less that of the receiver
    labels: dict[str, np.ndarray]  # [ADC] by name
    excitations: np.ndarray  # their times
    flip_angles: np.ndarray  # [excitation], in degrees
    inversions: np.ndarray  # their times, where the file marks them
    slice_offsets: np.ndarray  # [excitation]: along the gradient that selects the slice
    field_of_view: np.ndarray  # [3]; zero where it is not defined
    thickness: float
    multiband: float


def signature_in(text: str) -> str:
    return text.lower() if re.fullmatch("[0-9a-fA-F]{32}", text) else ""


def candidates(scan: Path, given: str) -> list[Path]:
    """The given file, or else those of the given folder or the scan's own. One that is named like the scan is first."""
    place = Path(given).expanduser() if given else scan.parent
    if not place.is_dir():
        return [place]
    files = [path for path in sorted(place.glob("*.[sS][eE][qQ]")) if path.is_file()]
    return sorted(files, key=lambda path: not is_named_like(path, scan))


def is_named_like(sequence: Path, scan: Path) -> bool:
    return sequence.stem.lower() == scan.stem.lower()


def stamps_of_candidates(scan: Path, given: str) -> tuple[Stamp, ...]:
    return tuple(stamps(candidates(scan, given)))


def _content(path: Path) -> bytes:
    if not path.is_file():
        raise ReconError(f"its sequence {path} does not exist")
    if path.stat().st_size > MAX_SEQUENCE_MIB * 2**20:
        raise ReconError(f"its sequence {path} is past the limit of {MAX_SEQUENCE_MIB} MiB")
    return path.read_bytes().removeprefix(codecs.BOM_UTF8)


def _has_signature(path: Path, signature: str) -> bool:
    """The hash is of all that stands before it. Copying between systems may have changed the line ends."""
    unix = _content(path).replace(b"\r\n", b"\n").partition(b"\n[SIGNATURE]")[0]
    readings = (unix, unix.replace(b"\n", b"\r\n"))
    return any(hashlib.md5(text, usedforsecurity=False).hexdigest() == signature for text in readings)


def find(scan: Path, given: str, signature: str) -> Path | None:
    """The sequence whose hash the scan holds. Where it holds none, the given one or the one of the scan's name."""
    files = candidates(scan, given)
    if signature:
        found = next((path for path in files if _has_signature(path, signature)), None)
    else:
        found = next((path for path in files if is_named_like(path, scan) or path == Path(given).expanduser()), None)
    if given and found is None:
        sought = f"the hash {signature}" if signature else "its name"
        raise ReconError(f"--seq {given} is not the sequence that it was acquired with, which has {sought}")
    return found


def play(path: Path, most_samples: int) -> Played:
    """`most_samples` is how many the scan holds. A sequence with more is refused before it takes time."""
    content = _content(path)
    if b"[VERSION]" not in content:
        raise ReconError(f"its sequence {path} states no version of Pulseq; recon reads 1.2 to 1.5")
    if re.search(rb"extension\s+ROTATIONS", content):
        raise ReconError(f"its sequence {path} rotates its gradients by an extension that pypulseq does not read")
    if sum(map(int, re.findall(rb"num_samples\s+(\d{1,30})", content))) > MAX_SHAPE_SAMPLES:
        raise ReconError(f"its sequence {path} has shapes past the limit of {MAX_SHAPE_SAMPLES:,} samples")

    import pypulseq  # It is slow to import.

    try:
        with warnings.catch_warnings(), tempfile.TemporaryDirectory() as folder:
            warnings.simplefilter("ignore")  # They are about old formats, and about the scanner's limits.
            plain = Path(folder) / "plain.seq"  # pypulseq reads no byte-order mark, nor any byte past ASCII.
            text, shims = _without_additions(content.decode("ascii", "ignore"))
            plain.write_text(text, newline="")
            sequence = pypulseq.Sequence()
            sequence.read(str(plain))
            if shims:
                _unlink_extension(sequence, shims)
            mark_refocusing(sequence)
            return _played(sequence, path, most_samples)
    except ReconError:
        raise
    except Exception as error:  # pypulseq has no error of its own.
        raise ReconError(f"its sequence {path} cannot be read ({first_line(error)})") from None


def _without_additions(text: str) -> tuple[str, int | None]:
    """Without what pypulseq fails on and the trajectory does not depend on. It also returns the type of the shims."""
    text = re.sub(r"(?m)^(\s*\d+[ \t]+-?\d+[ \t]+)OFF\b", r"\1PMC", text)  # Nothing here reads either label.
    shims = re.search(r"(?m)^extension[ \t]+RF_SHIMS[ \t]+(\d{1,9})[^\n]*\n(?:[ \t]*\d[^\n]*\n)*", text)
    return (text.replace(shims[0], ""), int(shims[1])) if shims else (text, None)


def _unlink_extension(sequence: Any, kind: int) -> None:
    """Each block has a linked list of extensions, whose entries are a type, a reference and the next entry."""
    entries = sequence.extensions_library.data

    def next_other(key: int) -> int:
        for _ in entries:
            if not key or entries[key][0] != kind:
                return key
            key = int(entries[key][2])
        return 0

    for key, (own_kind, reference, following) in list(entries.items()):
        entries[key] = np.array([own_kind, reference, next_other(int(following))])
    for events in sequence.block_events.values():
        events[EXTENSIONS] = next_other(events[EXTENSIONS])


def _pulses(sequence: Any, uses: Sequence[str]) -> Iterator[tuple[float, Any]]:
    """Each pulse with one of these uses, after the time of its centre."""
    library = sequence.rf_library
    pulse_of = cache(lambda key: sequence.rf_from_lib_data(library.data[key]))
    start = 0.0
    for number, events in sequence.block_events.items():
        if events[RF] and library.type.get(events[RF], UNDEFINED) in uses:
            pulse = pulse_of(events[RF])
            yield start + pulse.delay + pulse.center, pulse
        start += sequence.block_durations[number]


def _played(sequence: Any, path: Path, most_samples: int) -> Played:
    adcs = [events[ADC] for events in sequence.block_events.values() if events[ADC]]
    lengths = np.array([sequence.adc_library.data[adc][0] for adc in adcs], int)
    if not 0 < lengths.sum() <= most_samples:
        raise ReconError(
            f"holds {most_samples:,} samples, but its sequence {path} has {lengths.sum():,}; "
            "the scan was stopped early, or acquired with another sequence"
        )
    k, _, excitations, _, times = sequence.calculate_kspace()
    has_labels = sequence.label_set_library.data or sequence.label_inc_library.data

    def defined(*names: str) -> np.ndarray:
        values = [value for name, value in sequence.definitions.items() if name.lower() in names]
        return np.atleast_1d(values[0] if values else 0).astype(float)

    field_of_view = np.pad(defined("fov")[:3], (0, 3))[:3]
    if field_of_view.max() > MILLIMETRES:
        field_of_view = field_of_view / 1000
    return Played(
        k=k,
        times=times,
        lengths=lengths,
        phases=signal_phases(sequence),
        labels=sequence.evaluate_labels(evolution="adc") if has_labels else {},
        excitations=np.array(excitations),
        flip_angles=np.array([flip_angle(pulse) for _, pulse in _pulses(sequence, EXCITING)]),
        inversions=np.array([time for time, _ in _pulses(sequence, [INVERTING])]),
        slice_offsets=_slice_offsets(sequence),
        field_of_view=field_of_view,
        thickness=defined("slicethickness")[0],
        multiband=defined("multibandfactor", "mb", "sms")[0],
    )


def _slice_offsets(sequence: Any) -> np.ndarray:
    """A pulse excites where the gradient makes up for its offset in frequency."""
    times, (frequencies, _), *_ = sequence.rf_times()
    gradients = np.array([np.zeros(len(times)) if each is None else each(times) for each in sequence.get_gradients()])
    strongest = gradients[np.abs(gradients).sum(1).argmax()]
    return np.divide(frequencies, strongest, out=np.zeros(len(times)), where=np.abs(strongest) > 1)
