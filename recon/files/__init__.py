"""Finds, fetches and safely writes files, whatever they hold.

`sources` lists and names the files of a data set. `local` writes a file whole or not at all. `storage` reaches other
file systems.
"""
