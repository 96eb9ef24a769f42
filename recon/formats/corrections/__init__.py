"""What a reader's option does to a volume of any format. Its declaration in `defaults` names the function.

Each takes a volume and the options, and returns the volume mended. They run in the order of their declarations.
"""
