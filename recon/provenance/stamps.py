"""The one function that says what an output depends on. A stored output holds for as long as its stamp does."""

import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from recon.provenance import code, contents
from recon.runtime.digests import digest


def stamp(
    options: Mapping[str, Any],
    files: Iterable[Path] = (),
    model: nn.Module | None = None,
    definitions: Iterable[Any] = (),
) -> str:
    """A hash of the options, the content of the files, the model's weights, and all the code.

    `definitions` are the classes and functions that are used besides the model. Where the source of any is not known,
    no two stamps are the same.
    """
    definitions = [*definitions, *(model.modules() if model is not None else ())]
    return digest(
        sorted(options.items()),
        [contents.of_file(path) for path in files],
        contents.of_weights(model.state_dict()) if model is not None else "",
        code.of_users(definitions) if code.has_source(definitions) else secrets.token_hex(),
        code.of_recon(),
    )
