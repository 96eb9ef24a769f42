"""What each step of a run is to be: its slices, its learning rate, and under multigrid the size of its samples.

Time is counted in plain batches of TRAIN.BATCH_SIZE. A multigrid step that is four times as large takes four.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from recon.loader import Index
from recon.optimizer import Schedule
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

    def steps(self, schedule: Schedule, batches: Sequence[list[Index]], time: int, step: int) -> Iterator[Step]:
        """Through these batches, which begin at that time and step of the run, until they or the run end."""
        cycles_end = min(round(schedule.length * (1 - self.final)), schedule.length - 1)
        batches = batches[: max(schedule.length - time, 0)]
        done = 0
        while done < len(batches):
            now = time + done
            if now < cycles_end:
                taken = self._cycling_step(schedule(now), batches, done, now=now, step=step, cycles_end=cycles_end)
            else:
                taken = Step(slices=batches[done], batches=1, lr=schedule(now))
            yield taken
            done += taken.batches
            step += 1

    def _cycling_step(
        self, lr: float, batches: Sequence[list[Index]], first: int, *, now: int, step: int, cycles_end: int
    ) -> Step:
        stages = len(self.long_cycle)
        rows, frames = self.long_cycle[now * self.cycles * stages // cycles_end % stages]
        short = self.short_cycle[step % len(self.short_cycle)]
        count = min(round(1 / (rows * frames * short)), cycles_end - now)
        joined = batches[first : first + count]
        return Step(
            slices=[index for batch in joined for index in batch],
            batches=len(joined),
            lr=lr / (rows * frames) ** self.lr_power,
            rows=rows * short,
            frames=frames,
        )
