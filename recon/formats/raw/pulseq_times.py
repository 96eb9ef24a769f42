"""The echo time and its kin, as a Pulseq sequence plays them. What its definitions say of them need not be true."""

import numpy as np

from recon.formats.raw.pulseq_file import Played
from recon.structures import Stack

DIGITS = 6  # Times are told to a microsecond.


def times_of(played: Played, samples: np.ndarray) -> Stack:
    """From the indices of the samples of one slice of a stack. The most central one sets its contrast."""
    centre = played.times[samples[np.linalg.norm(played.k[:, samples], axis=0).argmin()]]
    shots = np.searchsorted(played.excitations, played.times[samples]) - 1
    shot = int(np.searchsorted(played.excitations, centre)) - 1
    excitation = played.excitations[shot]
    inversions = played.inversions[played.inversions < excitation]
    gaps = np.diff(played.excitations[np.unique(shots)])
    return Stack(
        echo_time=round(float(centre - excitation), DIGITS),
        inversion_time=round(float(excitation - inversions[-1]), DIGITS) if len(inversions) else None,
        flip_angle=round(float(played.flip_angles[shot]), 1),
        repetition_time=round(float(np.median(gaps)), DIGITS) if len(gaps) else None,
    )
