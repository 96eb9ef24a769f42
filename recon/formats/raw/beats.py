"""In a triggered cine, short heartbeats leave the last frames without some of their lines."""

from statistics import median_low

from recon.formats.raw.lines import Line

SHORT = 0.95  # A frame with less than this share of the usual lines has lost some.


def filled(frames: list[list[Line]]) -> list[list[Line]]:
    """Each of the last frames that has lost lines borrows them from the nearest frame of the cycle."""
    patterns = [{line.offset for line in frame} for frame in frames]
    usual = median_low(map(len, patterns))
    result = list(frames)
    for number in reversed(range(1, len(frames))):
        whole = next((each for each in patterns if len(each) > SHORT * usual and each > patterns[number]), None)
        if len(patterns[number]) > SHORT * usual or whole is None:
            break
        missing = whole - patterns[number]
        for other in sorted(range(len(frames)), key=lambda other: _distance(number, other, len(frames))):
            result[number] = result[number] + [line for line in frames[other] if line.offset in missing]
            missing -= patterns[other]
    return result


def _distance(a: int, b: int, count: int) -> int:
    return min((a - b) % count, (b - a) % count)
