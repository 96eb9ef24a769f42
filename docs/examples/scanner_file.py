"""From a scanner's file to an image.

The first half stands in for the scanner: it writes every third line of a head, and 16 calibration lines, as ISMRMRD.
With a file of your own, start at `recon.read`, or run `recon reconstruct scan.h5`.
"""

import ismrmrd
import numpy as np
from common import show, simulated

import recon

SPACE = "<matrixSize><x>96</x><y>96</y><z>1</z></matrixSize>"
HEADER = f"<ismrmrdHeader><encoding><encodedSpace>{SPACE}</encodedSpace></encoding></ismrmrdHeader>"

kspace = simulated()[0]
with ismrmrd.Dataset("scan.h5", mode="w") as file:
    file.write_xml_header(HEADER)
    for line in sorted({*range(0, 96, 3), *range(40, 56), 95}):
        readout = ismrmrd.Acquisition.from_array(np.ascontiguousarray(kspace[..., line]), center_sample=48)
        readout.idx.kspace_encode_step_1 = line
        file.append_acquisition(readout)

scan = recon.read("scan.h5")
images = {name: recon.reconstruct(scan, recon.load_model(name))[0] for name in ("zero_filled", "grappa", "pretrained")}
show("scanner_file.png", images)
