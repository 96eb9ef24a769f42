"""Scanners' raw data, which is a list of readout lines in the order of their acquisition.

`twix`, `ismrmrd` and `bruker` read the `lines` of a file. For a Pulseq scan, `pulseq` labels them anew by the sequence,
or `pulseq_guess` without it. `assembly` then takes them through `repeats` (lines with the same counters), `beats`
(frames that lack lines), `readouts` (onto the grid), `epi` (ghost correction) and `placement` (order and geometry) to
`stacks`, which read the samples of a slice when it is asked for. `shots` does that for spokes and spirals.
"""
