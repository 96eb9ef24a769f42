"""Where the pixels of a scan lie in the patient.

Positions are in millimetres and in DICOM's LPS frame, whose axes point to the patient's left, back and head.
"""

from dataclasses import dataclass, replace

import numpy as np

from recon.physics.cropping import Window

LEFT, BACK, HEAD = np.eye(3)
TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # NIfTI's frame points right and forwards instead.
TOLERANCE = 0.02  # An affine may miss a pixel by this share of the smallest spacing.

# What points down and right on a radiologist's screen, in a sagittal, a coronal and an axial image.
SCREENS = ((-HEAD, BACK), (-HEAD, LEFT), (BACK, LEFT))


@dataclass(frozen=True, eq=False)
class Geometry:
    """Of one stack of slices. Without origins and directions, the size of a voxel is known, but not its place."""

    spacing: tuple[float, ...]  # between slices, rows and columns
    thickness: float
    origins: np.ndarray | None = None  # [slice, 3]: the centre of the first pixel
    directions: np.ndarray | None = None  # [slice, 3, 3]: the unit vectors of a rising slice, row and column

    @staticmethod
    def of_size(spacing: tuple[float, ...]) -> "Geometry":
        return Geometry(spacing=tuple(map(float, spacing)), thickness=float(spacing[0]))

    @property
    def is_oriented(self) -> bool:
        return self.origins is not None

    def steps(self) -> np.ndarray:
        """[slice, 3, 3]: the way to the next slice, row and column."""
        assert self.directions is not None
        return self.directions * np.array(self.spacing)[:, None]

    def cropped(self, window: Window) -> "Geometry":
        if self.origins is None:
            return self
        corner = np.array([0, window[0].start or 0, window[1].start or 0])
        return replace(self, origins=self.origins + corner @ self.steps())

    def affine(self, plane: tuple[int, ...]) -> np.ndarray | None:
        """The 4×4 matrix from (slice, row, column, 1) to RAS, or None unless the slices are parallel and even."""
        if self.origins is None:
            return None
        count = len(self.origins)
        steps = self.steps()
        common = steps[0].copy()
        if count > 1:
            common[0] = (self.origins[-1] - self.origins[0]) / (count - 1)

        drift = self.origins - self.origins[0] - np.arange(count)[:, None] * common[0]
        tilt = (steps[:, 1:] - common[1:]) * np.array(plane)[:, None]
        is_regular = max(np.abs(drift).max(), np.abs(tilt).max()) <= TOLERANCE * min(self.spacing)
        has_volume = abs(np.linalg.det(common)) > TOLERANCE * np.prod(self.spacing)
        if not is_regular or not has_volume:
            return None
        matrix = np.eye(4)
        matrix[:3] = np.column_stack([*common, self.origins[0]])
        return TO_RAS @ matrix

    def across(self, axis: int) -> "Geometry":
        """How a cut through the stack is turned, where it has one index along the slices, the rows or the columns."""
        order = [axis, *(other for other in range(3) if other != axis)]
        directions = None if self.directions is None else self.directions[:, order]
        return replace(self, spacing=tuple(self.spacing[each] for each in order), directions=directions)

    def as_viewed(self, index: int, image: np.ndarray) -> tuple[np.ndarray, "Geometry"]:
        """A slice [..., rows, columns] turned the way that radiologists view it, with its own geometry."""
        if self.origins is None or self.directions is None:
            return image, self
        origin = self.origins[index]
        normal, *axes = self.directions[index]
        between_slices, *spacing = self.spacing
        screen = np.array(SCREENS[np.abs(normal).argmax()])

        alignment = np.abs(screen @ np.transpose(axes))
        if np.trace(alignment) < np.trace(alignment[::-1]):
            image = image.swapaxes(-2, -1)
            axes.reverse()
            spacing.reverse()
        for axis in (0, 1):
            if axes[axis] @ screen[axis] < 0:
                image = np.flip(image, axis - 2)
                origin = origin + (image.shape[axis - 2] - 1) * spacing[axis] * axes[axis]
                axes[axis] = -axes[axis]
        return image, replace(
            self, spacing=(between_slices, *spacing), origins=origin[None], directions=np.array([[normal, *axes]])
        )
