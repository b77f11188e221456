"""Bisulfite sequencing: from raw reads to CpG levels, labels and sequence models."""

import lazy_loader

from bisulfy.version import __version__ as __version__

# The public names stand in __init__.pyi and load on first use, so that start-up stays quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
