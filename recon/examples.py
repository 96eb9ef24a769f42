"""Examples for a training loop of your own."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from yacs.config import CfgNode

from recon.builders import sets, sources
from recon.config.keywords import pipeline_of_config
from recon.config.node import get_cfg, resolve
from recon.errors import ReconError, about
from recon.inference.pipeline import non_finite, with_espirit_for
from recon.models.base import PIPELINE_ATTRIBUTE, needs_of
from recon.stages.examples import make_example
from recon.structures import Example

Source = str | os.PathLike[str]


class ExampleDataset(torch.utils.data.Dataset[Example]):
    """Each slice of some scans as an `Example`, masked, scaled and with its coil maps, as in recon's own training.

    - `source`: a file, a folder, a pattern or a list of files, as in DATA.TRAIN; several of them; or "simulated".
    - `model`: the examples get the maps and the scaling that it needs. Without one, they have one set of maps.
    - `cfg`: from `recon.get_cfg()`, for its keys of masks, crops, augmentation and reading.
    - `training`: draw new masks in each epoch. Otherwise these are the examples of a validation: each slice comes
      once for each acceleration, under a fixed mask, and "simulated" gives other phantoms.

    A plain `DataLoader` joins examples of one size into a batch. Keeping the people of two data sets apart is left to
    you; `recon prepare split` does it.

        dataset = recon.ExampleDataset("train", model)
        for epoch in range(10):
            dataset.set_epoch(epoch)
            for example in DataLoader(dataset, batch_size=4, shuffle=True):
                image = example.scored_part(model(example.y).magnitude())
                loss = (image - example.target / example.scale).abs().mean()
    """

    def __init__(
        self,
        source: Source | Sequence[Source],
        model: nn.Module | None = None,
        cfg: CfgNode | None = None,
        training: bool = True,
    ) -> None:
        split = "TRAIN" if training else "VAL"
        given = [source] if isinstance(source, str | os.PathLike) else source
        config = (get_cfg() if cfg is None else cfg).clone()
        config.merge_from_list([f"DATA.{split}", [os.fspath(each) for each in given]])
        config = resolve(config)
        needs = needs_of(model or nn.Module())
        pipeline = getattr(model, PIPELINE_ATTRIBUTE, pipeline_of_config(config)).for_training()
        found = sources.index_sources(config, [split], pipeline, needs, keeps_index=False)[split]
        if config.SSDU.ENABLE or config.MODEL.SAMPLER.NAME:
            raise ReconError("self-supervision and learned masks need recon.train; these examples have targets")
        if training:
            datasets = [sets.training_set(config, {"TRAIN": found, "TRAIN_SUPERVISED": []}, needs, pipeline)]
        else:
            validation = (each.dataset for each in sets.evaluation_sets(config, split, found, needs))
            datasets = [replace(each, calibration=pipeline.calibration).in_groups(pipeline) for each in validation]
        self._pipeline = with_espirit_for(pipeline, sources.volumes_of(found))
        self._slices = [(each, x, index) for each in datasets for x in each.volumes for index in range(x.slices)]
        self._is_training = training
        self._epoch = torch.zeros((), dtype=torch.long).share_memory_()  # Workers that persist see it change.

    def set_epoch(self, epoch: int) -> None:
        """Call it before each epoch. The masks and the augmentation depend on it, the seed and the slice alone."""
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        return len(self._slices)

    def __getitem__(self, place: Any) -> Example:
        dataset, volume, index = self._slices[place]
        if self._is_training:
            sample = dataset.training_sample(volume, index, epoch=int(self._epoch), progress=1)
        else:
            sample = dataset.evaluation_sample(volume, index)
        with about(sample.labels[0]):
            example = make_example(sample, self._pipeline, dataset.needs, with_kspace=True)
        if not example.finite.all():
            raise non_finite(sample.labels[0], data_is_finite=False, what="")
        return example
