"""What PyTorch needs of code that uses its tensors behind its back. Nothing here imports PyTorch."""

from collections.abc import Callable
from functools import wraps
from sys import modules
from typing import Any


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(modules.get("torch"), "Tensor", ()))


def is_compiling() -> bool:
    """Whether torch.compile is reading this code, rather than Python running it."""
    try:
        return "torch._dynamo" in modules and modules["torch"].compiler.is_dynamo_compiling()
    except AttributeError:  # PyTorch is older than 2.3, or another thread is still importing it
        return False


def uncompiled[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """`function`, so that torch.compile breaks its graph there and lets Python run it."""
    plain: Callable[P, T] = modules["torch"].compiler.disable(function)
    return plain


def never_compiled[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """A decorator. The functions that must be quickest ask `is_compiling` themselves, and save its call."""

    @wraps(function)
    def wrapper(*arguments: P.args, **keywords: P.kwargs) -> T:
        return (uncompiled(function) if is_compiling() else function)(*arguments, **keywords)

    return wrapper


def _is_traced() -> bool:
    fx_tracer = getattr(modules.get("torch.fx.experimental.proxy_tensor"), "get_proxy_mode", None)
    return bool(modules["torch"].jit.is_tracing() or (fx_tracer and fx_tracer()))


def require_readable(name: str, tensor: Any) -> None:
    if _is_traced():
        raise TypeError(
            f"{name}: got a tensor that PyTorch is tracing, and the trace would keep this call's result as a "
            "constant; use torch.compile, or wrap the call in a torch.library.custom_op"
        )
    try:
        has_memory = tensor.data_ptr() or not tensor.numel()
    except RuntimeError:
        has_memory = False
    if not has_memory:
        raise TypeError(
            f"{name}: got a {type(tensor).__name__} whose values do not lie in memory of its own; "
            "give a plain, dense tensor"
        )


def announce_write(tensor: Any) -> None:
    """Autograd then refuses a gradient that needs the old values, as after PyTorch's own in-place ops."""
    torch = modules["torch"]
    if tensor.is_neg():
        raise ValueError("out: got a read-only tensor, which PyTorch negates as it reads; give a plain one")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError("out: got a tensor that needs a gradient, and kgen has none; give out.detach()")
    if not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)
