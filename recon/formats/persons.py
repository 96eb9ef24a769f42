"""Tells the person of a file by a rule of the user's, or else as the file states it."""

from pathlib import Path

import h5py

from recon.formats import hdf5
from recon.provenance import people
from recon.structures import Volume


def identifier_of(path: Path, rule: people.Rule) -> str:
    """It must reach no output. It is empty where the rule's attribute tells nobody."""
    if rule.pattern:
        return people.part_of_name(people.compiled(rule.pattern), path).casefold()
    if not h5py.is_hdf5(path):
        return ""
    with hdf5.opened(path) as file:
        identifier = hdf5.identifier(file, rule.attribute)
    return identifier if people.stated(identifier) else ""


def with_person(volume: Volume, rule: people.Rule) -> Volume:
    if volume.path is None or rule == people.Rule():
        return volume
    identifier = identifier_of(volume.path, rule)
    return volume.with_origin(person=people.token(identifier)) if identifier else volume
