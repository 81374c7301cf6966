"""`method: patch`: an earlier result as one edit of a spec."""

from typing import Literal

from surgery.methods.base import MethodConfig
from surgery.utils.fields import File


class SavedPatchConfig(MethodConfig):
    method: Literal["patch"] = "patch"
    path: File
    """A patch directory or an output directory. The patch must have been fitted on this spec's model."""
    scale: float = 1.0
    """Multiplies the whole patch."""
