"""What the sessions of a server share: its models, its choices, and the one thread that reconstructs."""

import re
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from recon.errors import ReconError, about
from recon.fitting.kinds import KINDS
from recon.fitting.series import chosen, fitted
from recon.formats import contrasts, opening
from recon.formats.checks.use import Use
from recon.formats.options import ReadOptions
from recon.formats.raw import ismrmrd, ismrmrd_file
from recon.formats.raw.mrd_stream import Readout
from recon.formats.xml_header import XmlHeader
from recon.inference.pipeline import prepare_volume
from recon.inference.reconstructor import Reconstructor
from recon.models.base import MODELS, needs_of
from recon.options import REPETITIONS, SLICES
from recon.serving import images
from recon.serving.gathering import Batch
from recon.serving.images import Piece
from recon.structures import Reconstruction

KEPT_NOISE_SCANS = 8
MAX_NOISE_BYTES = 2**25  # of each


class Answer(NamedTuple):
    pieces: list[Piece]
    warnings: tuple[str, ...]
    mended: tuple[str, ...]


class NoiseScans:
    """Under Gadgetron a noise scan comes in a session of its own. The latest few are kept, in memory alone."""

    def __init__(self) -> None:
        self._scans: OrderedDict[str, list[Readout]] = OrderedDict()
        self._lock = threading.Lock()

    def keep(self, header: XmlHeader, readouts: list[Readout]) -> None:
        if header.measurement and readouts:
            fitting = np.cumsum([readout.size for readout in readouts]) <= MAX_NOISE_BYTES
            with self._lock:
                self._scans[header.measurement] = readouts[: fitting.sum()]
                while len(self._scans) > KEPT_NOISE_SCANS:
                    self._scans.popitem(last=False)

    def named_by(self, header: XmlHeader) -> list[Readout]:
        with self._lock:
            return next((self._scans[name] for name in header.dependencies if name in self._scans), [])


@dataclass(frozen=True)
class Service:
    models: Mapping[str, Reconstructor]  # The first is the default.
    options: ReadOptions
    strict: bool
    further: Sequence[str]  # the images to send as further series
    parameter_maps: Sequence[str]
    bits: int  # of integer pixels; 0 leaves that to the client
    max_bytes: int  # that a session may hold
    noise_scans: NoiseScans = field(default_factory=NoiseScans)
    # Models and their seeds are not safe in two threads. The sessions take turns, a batch at a time.
    _thread: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))

    def chosen(self, wanted: str) -> str:
        """The name of the model for what a client asks for. Nothing is ever loaded by that.

        A scanner sends a label of its own, which a server of one model answers unless it seems to ask for another.
        """
        label = re.sub(r"\.(xml|json)$", "", wanted.strip().lower())
        by_label = {name.lower(): name for name in self.models}
        if label in by_label:
            return by_label[label]
        is_plain_label = re.fullmatch(r"[\w -]+", label) and label not in MODELS
        if label in ("", "default") or (len(self.models) == 1 and is_plain_label):
            return next(iter(self.models))
        raise ReconError(f"the configuration names no model of this server, which has {', '.join(self.models)}")

    def needs_whole_scan(self, model: str, header: XmlHeader) -> bool:
        """A model may look across slices or repetitions, and only its sequence tells a Pulseq scan's lines apart."""
        reconstructor = self.models[model]
        needs = needs_of(reconstructor.model)
        couples = (
            reconstructor.pipeline.joint in (REPETITIONS, SLICES) or needs.adjacent > 1 or needs.depth == "required"
        )
        return couples or bool(self.options.seq) or "pulseq" in header.sequence

    def answer(self, model: str, header: XmlHeader, batch: Batch, noise: list[Readout]) -> Answer:
        """It waits for its turn."""
        with about(batch.name):
            return self._thread.submit(self._answer, self.models[model], header, batch, noise).result()

    def _answer(self, reconstructor: Reconstructor, header: XmlHeader, batch: Batch, noise: list[Readout]) -> Answer:
        acquisitions = ismrmrd_file.in_memory(batch.readouts)
        content = ismrmrd_file.Content(header, acquisitions, [ismrmrd_file.in_memory(noise)], batch.warnings)
        with np.errstate(all="ignore"):  # NaN and infinity are reported later, with their slice.
            scan = ismrmrd.assembled(batch.size, content, self.options)
            volume = opening.open_in_memory(scan, batch.name, "ismrmrd stream", self.options, Use())
            volume = prepare_volume(volume, reconstructor.pipeline, needs_of(reconstructor.model))
            result = reconstructor.as_acquired(volume)
        if self.strict:
            result.volume.refuse_warnings()
        series = {name: result.images[name].numpy() for name in ("image", *self.further)}
        maps, failures = self._parameter_maps(result)
        pieces = images.pieces_of(result.volume, series | maps, acquisitions.heads, header)
        return Answer(
            pieces=[piece for piece in pieces if piece.head["repetition"] not in batch.sent],
            warnings=(*result.volume.origin.warnings, *failures, *images.of_orientation(volume, acquisitions.heads)),
            mended=result.volume.origin.mended,
        )

    def _parameter_maps(self, result: Reconstruction) -> tuple[dict[str, np.ndarray], list[str]]:
        """A scan that allows none still gets its images."""
        maps, failures = {}, []
        for kind in self.parameter_maps:
            name = KINDS[kind].name
            try:
                maps[name] = fitted(chosen(contrasts.of_reconstruction(result), kind), kind)[name][:, None]
            except ReconError as error:
                failures.append(f"there is no {name} ({str(error).partition(';')[0]})")
        return maps, failures
