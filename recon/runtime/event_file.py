"""Writes TensorBoard's files. Its own writer uses a thread, which dies on a full disk and leaves the run waiting."""

import secrets
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard.summary import image

from recon.files.local import writing


class EventFile:
    def __init__(self, folder: Path) -> None:
        self.path = folder / f"events.out.tfevents.{int(time.time()):010d}.{secrets.token_hex(4)}"
        with writing(self.path):
            folder.mkdir(exist_ok=True)
        self._add([Event(wall_time=time.time(), file_version="brain.Event:2")])

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        self._add_summaries([Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()], step)

    def images(self, images: Mapping[str, np.ndarray], step: int) -> None:
        self._add_summaries([image(tag, x, dataformats="HWC"[: x.ndim]).value[0] for tag, x in images.items()], step)

    def _add_summaries(self, values: Iterable[Any], step: int) -> None:
        self._add(Event(wall_time=time.time(), step=step, summary=Summary(value=[value])) for value in values)

    def _add(self, events: Iterable[Any]) -> None:
        with writing(self.path), self.path.open("ab") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())
