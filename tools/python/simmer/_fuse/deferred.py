"""A tensor that is computed when its values are first needed."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from simmer._fuse.placement import is_fsdps

Function = TypeVar("Function", bound=Callable[..., Any])

aten = torch.ops.aten

# These reach the memory past the dispatcher, or refuse a subclass.
_NEED_A_PLAIN_TENSOR = {
    getattr(Tensor, name)
    for name in (
        *("__array__", "__deepcopy__", "__dlpack__", "__format__", "__reduce_ex__", "__repr__"),
        *("numpy", "tolist"),
    )
}
_NEED_THE_MEMORY = {
    Tensor.__cuda_array_interface__.__get__,
    *(
        getattr(Tensor, name)
        for name in (
            *("_typed_storage", "contiguous", "data_ptr", "is_set_to", "is_shared"),
            *("share_memory_", "storage", "untyped_storage"),
        )
    ),
}
_SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]
_ASK_FOR_THE_GRADIENT = {Tensor.retain_grad, torch.autograd.grad, torch.autograd.backward}


def outside_graphs(function: Function) -> Function:
    return cast(Function, torch.compiler.disable(function))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def graph_may_break() -> bool:
    """Whether torch.compile is tracing, and would let a piece of code run outside its graph."""
    try:
        tracer = InstructionTranslator.current_tx()
        return not (tracer.one_graph or tracer.error_on_graph_break or tracer.export)
    except AttributeError:
        return False


class Interest:
    """Whether the program has asked to see a tensor's gradient. It may outlive the tensor."""

    in_gradient = False


def _on_stream(stream: "torch.cuda.Stream | None", compute: Callable[[], Tensor]) -> Tensor:
    """The operands belong to that stream, where the program takes the result to be ready."""
    if stream is None:
        return compute()
    with torch.cuda.stream(stream):
        value = compute()
    if (reader := torch.cuda.current_stream(stream.device)) != stream:
        reader.wait_stream(stream)
    return value


class _Flatten:
    """Tracing a tensor computes it. Without this method, torch.compile leaves that to a reader."""

    def __get__(self, tensor: "Deferred | None", _owner: type) -> Callable[..., Any]:
        if tensor is not None and not tensor.is_computed and graph_may_break():
            raise AttributeError("__tensor_flatten__")
        return lambda *_: (["value"], None)


class Deferred(Tensor):
    """It lies below autograd, which treats it like any tensor.

    Casts, clones and moves between GPUs stay deferred, since wrappers apply them to every output of
    a model. Any other op computes the values, once, and gives plain tensors.
    """

    _compute: Callable[[], Tensor] | None
    _value: Tensor
    _stream: "torch.cuda.Stream | None"
    interest: Interest

    @staticmethod
    def __new__(
        cls: type["Deferred"],
        compute: Callable[[], Tensor] | None,
        size: Any,
        dtype: torch.dtype,
        device: torch.device,
        **layout: Any,
    ) -> "Deferred":
        """`compute` returns a new contiguous tensor with the same values each time."""
        self = Tensor._make_wrapper_subclass(cls, size, dtype=dtype, device=device, **layout)
        # Native code that takes the pointer past Python and the dispatcher must not get a null one.
        if compute is not None:
            torch._C._set_throw_on_mutable_data_ptr(self)
        self._compute = compute
        self._stream = torch.cuda.current_stream(device) if compute and self.is_cuda else None
        self.interest = Interest()
        return self

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        pass

    @property
    def is_computed(self) -> bool:
        return self._compute is None

    @property
    def value(self) -> Tensor:
        if (compute := self._compute) is not None:
            with (
                _disable_current_modes(),
                torch._C.DisableTorchFunction(),
                torch.inference_mode(self.is_inference()),
                torch._C._DisableFuncTorch(),
                torch._C._DisableAutocast(),
            ):
                self._value = _on_stream(self._stream, compute)
                self._share_memory_and_layout()
            self._compute = None
        return self._value

    def _share_memory_and_layout(self) -> None:
        if type(self._value) is Tensor:  # and not a compiler's stand-in
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                self.data = self._value

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not torch.compiler.is_compiling() or graph_may_break():
            return _call(func, args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    @classmethod
    @outside_graphs
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        is_copy = func in (aten.clone.default, aten._to_copy.default)
        if is_copy and (copy := args[0]._deferred_copy(kwargs)) is not None:
            return copy
        plain_args, plain_kwargs = tree_map_only(cls, lambda each: each.value, (args, kwargs))
        result = func(*plain_args, **plain_kwargs)
        if func._schema.is_mutable:
            for each in (*args, *kwargs.values()):
                if isinstance(each, cls):
                    each._share_memory_and_layout()
                    result = each if result is each._value else result
        return result

    def _deferred_copy(self, kwargs: dict[str, Any]) -> "Deferred | None":
        compute, dtype = self._compute, kwargs.get("dtype") or self.dtype
        device, stream = kwargs.get("device") or self.device, self._stream
        if (
            compute is None
            or not (device == self.device or device.type == self.device.type == "cuda")
            or kwargs.get("layout") not in (None, torch.strided)
            or kwargs.get("memory_format") not in (None, torch.preserve_format)
            or kwargs.get("pin_memory")
        ):
            return None

        def copy() -> Tensor:
            return _on_stream(stream, lambda: compute().to(device, dtype))

        return Deferred(copy, self.shape, dtype, device)

    __tensor_flatten__ = _Flatten()

    @staticmethod
    def __tensor_unflatten__(
        inner: dict[str, Tensor], _context: None, size: Any, strides: Any
    ) -> "Deferred":
        value = inner["value"]
        self = Deferred(None, size, value.dtype, value.device, strides=strides)
        self._value = value
        self._share_memory_and_layout()
        return self


@outside_graphs
def _call(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    with torch._C.DisableTorchFunctionSubclass():
        if func in _NEED_A_PLAIN_TENSOR:
            with torch.enable_grad():
                args = aten.alias(args[0]), *args[1:]
        elif func in _NEED_THE_MEMORY:
            tree_map_only(Deferred, lambda each: each.value, args)
        elif func == _SET_DATA:
            args[0]._value, args[0]._compute = args[1].detach(), None
            args = args[0], args[0]._value
        elif func in _ASK_FOR_THE_GRADIENT or (
            # FSDP hooks every output, only to learn when the backward pass begins.
            func is Tensor.register_hook and not is_fsdps(args[1])
        ):
            tree_map_only(Deferred, _note_interest, (args, kwargs))
        return func(*args, **kwargs)


def _note_interest(tensor: Deferred) -> None:
    tensor.interest.in_gradient = True
