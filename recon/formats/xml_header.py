"""The XML header of ISMRMRD, which fastMRI's files have too. Read only what is needed, for it names the patient."""

from contextlib import suppress

import h5py
import numpy as np
from defusedxml import ElementTree

from recon.errors import ReconError
from recon.formats.scans import MAX_HEADER_NUMBER
from recon.provenance import people
from recon.structures import Stack

MAX_HEADER_BYTES = 2**20
MILLISECONDS = 1e3  # in a second


def check_length(length: int) -> None:
    if length > MAX_HEADER_BYTES:
        raise ReconError(f"its XML header is past the limit of {MAX_HEADER_BYTES:,} bytes")


def _any_namespace(path: str) -> str:
    return "/".join(f"{{*}}{tag}" for tag in path.split("/"))


def _number(text: str, name: str) -> float | None:
    if not text:
        return None
    with suppress(ValueError):
        if 0 <= float(text) < MAX_HEADER_NUMBER:
            return float(text)
    raise ReconError(f"its header's {name} is not a usable number")


class XmlHeader:
    def __init__(self, xml: bytes) -> None:
        self.xml = xml
        try:
            self.root = ElementTree.fromstring(xml.strip(b"\0 \r\n\t") or b"<empty/>", forbid_dtd=True)
        except (ElementTree.ParseError, ValueError, LookupError, AttributeError):
            raise ReconError("its header is not plain, well-formed XML") from None

    @staticmethod
    def in_dataset(data: object) -> "XmlHeader":
        """Writers store it as one string, as a list of one string, or as an array of characters."""
        if not isinstance(data, h5py.Dataset) or not data.size:
            return XmlHeader(b"")
        check_length(data.nbytes)  # Of a string of variable length, this tells nothing yet.
        content = data[()]
        if isinstance(content, np.ndarray):
            content = content.item(0) if content.dtype.kind == "O" else content.tobytes()
        if not isinstance(content, bytes):
            raise ReconError("its header is not plain, well-formed XML")
        check_length(len(content))
        return XmlHeader(content)

    def text(self, path: str, encoding: int = 0) -> str:
        """A field below that `encoding` element, or "" if there is none."""
        encodings = self.root.findall("{*}encoding")
        return encodings[encoding].findtext(_any_namespace(path), "").strip() if encoding < len(encodings) else ""

    def number(self, path: str, encoding: int = 0) -> float | None:
        return _number(self.text(path, encoding), path)

    def count(self, path: str, encoding: int = 0) -> int | None:
        value = self.number(path, encoding)
        return None if value is None else int(value)

    def parameter(self, name: str) -> str:
        """The value of the user parameter of that name, wherever it stands."""
        named = (each for each in self.root.iterfind(".//{*}name/..") if each.findtext("{*}name", "").strip() == name)
        return next((each.findtext("{*}value", "").strip() for each in named), "")

    def numeric_parameter(self, name: str) -> float:
        return _number(self.parameter(name), name) or 0

    @property
    def sequence(self) -> str:
        """All that names the sequence, in lower case. It is to be searched, and never shown."""
        paths = ("measurementInformation/protocolName", "measurementInformation/sequenceName")
        return " ".join(self.root.findtext(_any_namespace(path), "") for path in paths).lower()

    @property
    def vendor(self) -> str:
        """In lower case, if it is stated."""
        return self.root.findtext(_any_namespace("acquisitionSystemInformation/systemVendor"), "").strip().lower()

    @property
    def person(self) -> str:
        """A token of who was scanned."""
        return people.stated(self.root.findtext(_any_namespace("subjectInformation/patientID"), ""))

    @property
    def measurement(self) -> str:
        """Its identifier. It is to be compared, and never shown."""
        return self.root.findtext(_any_namespace("measurementInformation/measurementID"), "").strip()

    @property
    def dependencies(self) -> list[str]:
        """The identifiers of the measurements that it depends on, such as its noise scan."""
        named = self.root.iterfind(_any_namespace("measurementInformation/measurementDependency/measurementID"))
        return [(each.text or "").strip() for each in named]

    def times(self, contrast: int = 0, contrasts: int = 1) -> Stack:
        """Those of a value of the counter `contrast`, of which the scan has that many. One value holds for all."""

        def listed(name: str, unit: float) -> list[float]:
            with suppress(ReconError):  # A scan can be reconstructed without them.
                entries = self.root.iterfind(_any_namespace(f"sequenceParameters/{name}"))
                return [(_number((entry.text or "").strip(), name) or 0) / unit for entry in entries]
            return []

        def own(values: list[float]) -> float | None:
            return (values[0] if len(values) == 1 else values[contrast] if contrast < len(values) else 0) or None

        echo_times, inversion_times, angles = (
            listed("TE", MILLISECONDS),
            listed("TI", MILLISECONDS),
            listed("flipAngle_deg", 1),
        )
        differ_otherwise = len(inversion_times) > 1 or len(angles) > 1
        return Stack(
            echo_time=own(echo_times) if len(echo_times) >= contrasts or differ_otherwise else None,
            inversion_time=own(inversion_times),
            flip_angle=own(angles),
            repetition_time=own(listed("TR", MILLISECONDS)),
        )

    def voxel_size(self) -> tuple[float, ...] | None:
        """Millimetres along x, y and z."""
        fov = [self.number(f"reconSpace/fieldOfView_mm/{axis}") for axis in "xyz"]
        matrix = [self.count(f"reconSpace/matrixSize/{axis}") or 1 for axis in "xyz"]
        sizes = tuple((mm or 0) / n for mm, n in zip(fov, matrix, strict=True))
        return sizes if all(sizes) else None
