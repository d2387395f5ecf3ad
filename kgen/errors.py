"""The errors that kgen has of its own. Bad arguments raise ValueError or TypeError."""

from kgen.public import public


@public
class BuildError(RuntimeError):
    """There is no usable compiler, or it failed."""


@public
class CudaError(RuntimeError):
    """There is no usable GPU, or the driver refused something."""


@public
class ModelError(ValueError):
    """A model file that is damaged, or that has something that kgen does not run."""
