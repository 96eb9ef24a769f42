"""From the config and its volumes to the sets that are trained, validated and tested on."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePath
from typing import Any

from recon.builders.components import size_of
from recon.builders.sources import Source, volumes_of
from recon.config.checks import masking
from recon.config.node import Config
from recon.datasets import robustness
from recon.datasets.dataset import Dataset
from recon.datasets.labels.regions import Regions, find_regions
from recon.datasets.ssdu import HoldOut
from recon.errors import ReconError
from recon.job import shared_map, unless_stopped
from recon.masks.masking import is_mask_file
from recon.physics.cropping import centre_span
from recon.registry import canonical, last_name
from recon.stages.augment import Augmentation
from recon.structures import Needs, Pipeline, Volume

WHOLE = (2**30, 2**30)  # A crop that is larger than any image keeps all of it.


@dataclass(frozen=True)
class EvaluationSet:
    source: str
    condition: str  # such as 4x, acquired or 4x_noise_0.05
    dataset: Dataset
    skipped: list[str]
    is_degraded: bool = False  # whether its scans were made worse on purpose
    regions: Regions = Regions()
    caveats: Mapping[str, str] = field(default_factory=dict)  # why its scores may be too good, by the kind of cause

    @property
    def name(self) -> str:
        return f"{self.source}_{self.condition}"

    @property
    def has_targets(self) -> bool:
        return all(volume.has_reference for volume in self.dataset.volumes)


def _hold_out(cfg: Config) -> HoldOut | None:
    if not cfg.SSDU.ENABLE:
        return None
    return HoldOut(ratios=tuple(cfg.SSDU.RATIOS), narrowness=cfg.SSDU.NARROWNESS, whole_lines=cfg.SSDU.WHOLE_LINES)


def _augmentation(cfg: Config) -> Augmentation | None:
    if not cfg.AUG.ENABLE:
        return None
    return Augmentation(
        transforms=tuple(cfg.AUG.TRANSFORMS),
        probability=cfg.AUG.PROBABILITY,
        schedule=cfg.AUG.SCHEDULE,
        delay=cfg.AUG.DELAY,
        noise=cfg.AUG.NOISE,
    )


def training_set(cfg: Config, sources: dict[str, list[Source]], needs: Needs, pipeline: Pipeline) -> Dataset:
    with cfg.blame("DATA.TRAIN_SKIP_SLICES"):
        plain, supervised = (
            [_without_ends(volume, cfg.DATA.TRAIN_SKIP_SLICES) for volume in volumes_of(sources[split])]
            for split in ("TRAIN", "TRAIN_SUPERVISED")
        )
    return Dataset(
        volumes=plain + supervised,
        supervised=frozenset(volume.origin for volume in supervised),
        masking=masking(cfg),
        needs=needs,
        calibration=pipeline.calibration,
        crop=size_of(cfg.DATA.TRAIN_CROP_SIZE),
        seed=cfg.RNG_SEED,
        whole_image=cfg.DATA.TRAIN_WHOLE_IMAGE,
        strip_rows=cfg.DATA.TRAIN_STRIP_ROWS,
        frames=cfg.DATA.TRAIN_FRAMES,
        augmentation=_augmentation(cfg),
        hold_out=_hold_out(cfg),
    ).in_groups(pipeline)


def evaluation_sets(cfg: Config, split: str, sources: list[Source], needs: Needs) -> list[EvaluationSet]:
    """A set for each source and acceleration. Files that are undersampled already make one of their own."""
    masks = masking(cfg, split)
    pairs = list(dict.fromkeys(masks.pairs))
    uses = Counter(rate for rate, _ in pairs)
    central_slices = cfg.VAL.CENTRAL_SLICES if split == "VAL" else 0
    suffix = "_partial" if central_slices else ""
    dataset = partial(
        Dataset,
        needs=needs,
        seed=cfg.RNG_SEED,
        calibration=cfg.INPUT.CALIBRATION,
        crop=_output_crop(cfg),
        hold_out=_hold_out(cfg),
    )

    sets = []
    for source in sources:
        volumes = [_central(volume, central_slices) for volume in source.volumes]
        datasets = {}
        if full := [volume for volume in volumes if not volume.sampling.undersampled]:
            for rate, fraction in pairs:
                label = f"{rate:g}x" if uses[rate] == 1 else f"{rate:g}x_{fraction:g}"
                datasets[label] = dataset(full, replace(masks, pairs=((rate, fraction),)))
        if undersampled := [volume for volume in volumes if volume.sampling.undersampled]:
            datasets["acquired"] = dataset(undersampled, None)
        for label, each in datasets.items():
            sets.append(
                EvaluationSet(source=source.name, condition=label + suffix, dataset=each, skipped=source.faults)
            )
    return sets


def test_sets(cfg: Config, sources: list[Source], needs: Needs) -> list[EvaluationSet]:
    """Those of `robustness_sets`, each with the regions to score. It checks every label."""
    volumes = volumes_of(sources)
    with cfg.blame("TEST.REGIONS"):
        regions = unless_stopped(partial(find_regions, cfg.TEST.REGIONS, volumes))
        if regions.sources:
            shared_map(regions.check, volumes)
    return [replace(each, regions=regions) for each in robustness_sets(cfg, sources, needs)]


test_sets.__test__ = False  # type: ignore[attr-defined]


def robustness_sets(cfg: Config, sources: list[Source], needs: Needs) -> list[EvaluationSet]:
    """The plain sets of a test, each followed by its variants under TEST.ROBUSTNESS."""
    plain = evaluation_sets(cfg, "TEST", sources, needs)
    with cfg.blame("TEST.ROBUSTNESS"):
        if any(cfg.TEST.ROBUSTNESS.values()) and not any(each.dataset.masking for each in plain):
            raise ReconError("needs fully sampled Cartesian scans, but all of these are sampled already")
        sets = [variant for each in plain for variant in (each, *_variants(cfg, each))]
        if repeated := [name for name, uses in Counter(each.name.lower() for each in sets).items() if uses > 1]:
            raise ReconError(f"would give two sets called {repeated[0]}")
    return sets


def _variants(cfg: Config, plain: EvaluationSet) -> Iterator[EvaluationSet]:
    asked = cfg.TEST.ROBUSTNESS
    dataset = plain.dataset
    masks = dataset.masking
    if masks is None:
        return
    if masks.is_non_cartesian and (asked.MOTION or asked.MASK_SHIFTS):
        raise ReconError(f"MOTION and MASK_SHIFTS act on the lines of a grid, which {masks.type} does not have")

    if masks.is_learned and asked.MASK_SHIFTS:
        raise ReconError("MASK_SHIFTS cannot move a learned mask; name the folder of its saved masks in TEST.MASK.TYPE")

    def variant(label: str, **changes: Any) -> EvaluationSet:
        changed = replace(dataset, **changes)
        return replace(plain, condition=f"{plain.condition}_{label}", dataset=changed, is_degraded="volumes" in changes)

    for kind in asked.MASK_TYPES:
        other = replace(masks, type=kind)
        other.check()
        yield variant(PurePath(kind).stem if is_mask_file(kind) else last_name(canonical(kind)), masking=other)
    for lines in asked.MASK_SHIFTS:
        yield variant(f"shift_{lines}", masking=replace(masks, shift=lines))
    for level in asked.NOISE:
        yield variant(f"noise_{level:g}", volumes=[robustness.with_noise(v, level) for v in dataset.volumes])
    for extent in asked.MOTION:
        yield variant(f"motion_{extent:g}", volumes=[robustness.with_motion(v, extent) for v in dataset.volumes])
    for count in asked.COILS:
        if all(volume.coils <= count for volume in dataset.volumes):
            raise ReconError(f"COILS has {count}, but no scan of {plain.source} has more than that")
        yield variant(f"coils_{count}", volumes=[robustness.with_fewer_coils(v, count) for v in dataset.volumes])


def _output_crop(cfg: Config) -> tuple[int, int] | None:
    match cfg.DATA.OUTPUT_CROP:
        case "header":
            return None
        case "none":
            return WHOLE
        case "train":
            with cfg.blame("DATA.OUTPUT_CROP"):
                if not cfg.DATA.TRAIN_CROP_SIZE:
                    raise ReconError("is train, but DATA.TRAIN_CROP_SIZE is empty")
            return size_of(cfg.DATA.TRAIN_CROP_SIZE)
        case size:
            return size_of([int(side) for side in size.split("x")])


def _central(volume: Volume, count: int) -> Volume:
    """The central slices of each contrast, in its first repetition."""
    if not 0 < count < volume.slices:
        return volume
    length = volume.stack_slices
    contrasts = [stack.contrast for stack in volume.header.stacks]
    firsts = [contrasts.index(contrast) for contrast in dict.fromkeys(contrasts)]
    indices = [stack * length + index for stack in firsts for index in range(length)[centre_span(length, count)]]
    central = replace(volume, shape=(len(indices), *volume.shape[1:]), reader=volume.reader.among(indices))
    return central.with_header(stacks=tuple(volume.header.stacks[stack] for stack in firsts), geometry=None)


def _without_ends(volume: Volume, count: int) -> Volume:
    """Without that many slices at each end of each stack."""
    length = volume.stack_slices
    if count == 0:
        return volume
    if length <= 2 * count:
        raise ReconError(f"leaves none of the {length} slices of {volume.place}")
    indices = [index for index in range(volume.slices) if count <= index % length < length - count]
    inner = replace(volume, shape=(len(indices), *volume.shape[1:]), reader=volume.reader.among(indices))
    return inner.with_header(geometry=None)
