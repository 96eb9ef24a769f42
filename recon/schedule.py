"""What each step of a run is to be: its slices, its learning rate, and under multigrid the size of its samples.

Time is counted in plain batches of TRAIN.BATCH_SIZE. A multigrid step that is four times as large takes four.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fvcore.common.param_scheduler import CosineParamScheduler

from recon.loader import Index
from recon.structures import Sample

MIN_ROWS = 8


@dataclass(frozen=True)
class Step:
    slices: list[Index]
    batches: int  # the time that it takes
    lr: float
    rows: float = 1.0  # the shares of the full size
    frames: float = 1.0

    def cut(self, sample: Sample) -> Sample:
        """One sample at this step's size. Rows and frames are left out; k-space is never rescaled."""
        if self.rows < 1:
            height = min(sample.strip_rows or sample.crop[0], sample.crop[0])
            sample = replace(sample, strip_rows=max(round(height * self.rows), MIN_ROWS))
        if self.frames < 1 and sample.strip_position is not None:
            # The strip hardly depends on the lower digits of its position, so they serve as a second random number.
            position = float(sample.strip_position) * 256 % 1
            count = max(round(sample.kspace.shape[2] * self.frames), 1)
            sample = sample.frames(count, position)
        return sample


@dataclass(frozen=True)
class Multigrid:
    """Trains on more and smaller samples for the same cost (Wu et al., CVPR 2020). The default does nothing."""

    long_cycle: Sequence[tuple[float, float]] = ((1.0, 1.0),)  # the shares of rows and frames in each stage
    short_cycle: Sequence[float] = (1.0,)  # the share of rows in each step
    cycles: int = 1
    final: float = 0.0  # the share of the run at its end that is at full size
    lr_power: float = 0.5  # The rate grows with this power of the long cycle's batch size.

    def step(self, schedule: "Schedule", batches: Sequence[list[Index]], first: int, time: int, number: int) -> Step:
        """The step with that number, which starts at that time with the batch `first`."""
        cycles_end = min(round(schedule.length * (1 - self.final)), schedule.length - 1)
        if time >= cycles_end:
            return Step(slices=batches[first], batches=1, lr=schedule.lr(time))
        stages = len(self.long_cycle)
        rows, frames = self.long_cycle[time * self.cycles * stages // cycles_end % stages]
        short = self.short_cycle[number % len(self.short_cycle)]
        joined = batches[first : first + min(round(1 / (rows * frames * short)), cycles_end - time)]
        return Step(
            slices=[index for batch in joined for index in batch],
            batches=len(joined),
            lr=schedule.lr(time) / (rows * frames) ** self.lr_power,
            rows=rows * short,
            frames=frames,
        )


@dataclass(frozen=True)
class Schedule:
    """It depends on the time alone, so it has no state to save."""

    base_lr: float
    policy: str
    length: int
    unit: int  # the batches in one unit of `step_size` and `milestones`
    warmup: float = 0.0  # in batches
    gamma: float = 0.1
    step_size: float = 1.0
    milestones: Sequence[float] = ()
    end_lr: float = 0.0
    multigrid: Multigrid = Multigrid()

    def steps(self, batches: Sequence[list[Index]], time: int, number: int) -> Iterator[Step]:
        """Through these batches, which begin at that time and step of the run, until they or the run end."""
        batches = batches[: max(self.length - time, 0)]
        done = 0
        while done < len(batches):
            step = self.multigrid.step(self, batches, done, time + done, number)
            yield step
            done += step.batches
            number += 1

    def lr(self, time: int) -> float:
        """The learning rate."""
        warmed_up = min((time + 1) / max(self.warmup, 1), 1)
        if self.policy == "constant":
            return warmed_up * self.base_lr
        if self.policy == "cosine":
            return warmed_up * CosineParamScheduler(self.base_lr, self.end_lr)(time / self.length)
        now = time / self.unit
        decays = now // self.step_size if self.policy == "step" else sum(each <= now for each in self.milestones)
        return warmed_up * (self.base_lr * self.gamma**decays)
