"""The output layer and the loss of a causal language model."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from simmer import ops
from simmer._fuse.check import WIDTH, compare, forwards_of, random_linear, stand_in, unhooked
from simmer._fuse.decorators import undecorated
from simmer._fuse.deferred import graph_may_break, outside_graphs
from simmer._fuse.fusion import CalledAs, Overlay, note, original_forward, owner_of
from simmer._fuse.logits import DeferredLogits
from simmer._fuse.placement import is_intercepted, is_offloaded, is_sharded_linear
from simmer._fuse.swap import NOT_PLAIN, Extent, Forward, Plan, Swap, Unsuitable, are_plain

CHANGES_LOGITS = "the model changes its logits before the loss"
OTHER_LOSS = "the model does not use the usual loss of a causal language model"


def _is_recorded(hidden: Tensor) -> bool:
    """A recording or a transform would miss a product that comes after it has ended."""
    return bool(
        (hidden.is_cuda and torch.cuda.is_current_stream_capturing())
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._get_tracing_state() is not None
        or get_proxy_mode() is not None
    )


def _head_obstacle(head: Any) -> str:
    """Why the output layer must be called as it is, if it must."""
    if is_sharded_linear(head):
        return ""
    if type(head) is not nn.Linear:
        return "is wrapped, quantised or hooked, and no plain linear layer"
    if is_intercepted(head):
        return "is offloaded" if is_offloaded(head) else "has a hook, or a replaced forward method"
    return ""


def _input_obstacle(hidden: Any) -> str:
    if not are_plain(hidden) or not (hidden.is_cuda or hidden.is_cpu):
        return NOT_PLAIN
    if _is_recorded(hidden):
        return "runs under a transform, a tracer or the capture of a CUDA graph"
    if 2 * hidden.shape[:-1].numel() < hidden.shape[-1]:
        return "the batch is so small that its logits take less memory than deferring them"
    return ""


def _loss(rows: Any, labels: Tensor, kwargs: dict[str, Any]) -> Tensor:
    """Of logits or of DeferredLogits."""
    ignored = kwargs.get("ignore_index", -100)
    target = kwargs.get("shift_labels")
    if target is None:
        target = nn.functional.pad(labels[..., 1:], (0, 1), value=ignored)
    target = target.flatten()

    # Under gradient accumulation, the mean is over the labels of several batches.
    count = kwargs.get("num_items_in_batch")
    reduction: ops.Reduction = "mean" if count is None else "sum"
    if isinstance(rows, Tensor):
        loss = ops.cross_entropy(rows.flatten(0, -2), target.to(rows.device), ignored, reduction)
    else:
        loss = rows.loss(target.to(rows.tensor.device), ignored, reduction)
    loss = loss.float()
    if count is None:
        return loss
    return loss / (count.to(loss.device) if isinstance(count, Tensor) else count)


class _Head:
    """The output layer and the loss function, for one call of a model."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._deferred: list[DeferredLogits] = []

    def loss(self, logits: Any, labels: Tensor, vocab_size: int, **kwargs: Any) -> Any:
        if not are_plain(logits) or logits.shape[-1] != vocab_size:
            note(self._model, Extent.NONE, CHANGES_LOGITS if self._deferred else NOT_PLAIN)
            return self._model.loss_function(logits, labels, vocab_size, **kwargs)
        return _loss(logits, labels, kwargs)

    @outside_graphs
    def deferred_logits(self, hidden: Any) -> Any:
        head = self._model.lm_head
        if obstacle := _input_obstacle(hidden):
            note(self._model, Extent.PART, obstacle)
            return head(hidden)
        if is_sharded_linear(head):
            # FSDP's hooks gather the weight, and later reduce its gradient.
            forward = functools.partial(self._defer, is_weight_lent=True)
            return nn.Module._call_impl(Overlay(head, {"forward": forward}), hidden)  # type: ignore[arg-type]
        # accelerate's hook would move it.
        return self._defer(hidden.to(head.weight.device) if hasattr(head, "_hf_hook") else hidden)

    def _defer(self, hidden: Tensor, is_weight_lent: bool = False) -> Tensor:
        operands = hidden, self._model.lm_head.weight, self._model.lm_head.bias
        if not are_plain(*operands[:2]):
            note(self._model, Extent.PART, "has a quantised or distributed weight")
            return nn.functional.linear(*operands)
        self._deferred.append(DeferredLogits(operands, is_weight_lent))
        return self._deferred[-1].tensor

    @outside_graphs
    def deferred_loss(self, logits: Any, labels: Tensor, vocab_size: int, **kwargs: Any) -> Any:
        for each in self._deferred:
            # Once they are computed, the model may have changed them in place.
            if logits is each.tensor and not logits.is_computed and logits.shape[-1] == vocab_size:
                note(self._model, Extent.WHOLE)
                return _loss(each, labels, kwargs)
        if self._deferred:
            note(self._model, Extent.PART, CHANGES_LOGITS)
        return self.loss(logits, labels, vocab_size, **kwargs)

    @outside_graphs
    def finish(self) -> None:
        while self._deferred:
            self._deferred.pop().copy_operands()


def _loss_module() -> Any:
    from transformers.loss import loss_utils

    return loss_utils


class _Backbone(nn.Module):
    """Its output has nothing but the embeddings that it was given."""

    def forward(self, *_args: Any, inputs_embeds: Tensor, **_kwargs: Any) -> "_Output":
        return _Output(inputs_embeds)


@dataclass
class _Output:
    last_hidden_state: Tensor

    def __getattr__(self, _name: str) -> None:
        return None

    def __getitem__(self, index: int) -> Tensor:
        return (self.last_hidden_state,)[index]


@dataclass(frozen=True)
class Loss(Swap):
    defers_logits: bool  # in training

    # The model's own code runs, and some decorators look at it.
    is_inside_decorators = False
    lesser_op = "cross_entropy"
    if_unreached = "the job computes its loss past the model's forward method, as TRL's trainers do"

    @property
    def op(self) -> str:
        return "linear_cross_entropy" if self.defers_logits else "cross_entropy"

    def skipped_functions(self, original: Forward) -> Sequence[tuple[object, str]]:
        return [(_loss_module(), "ForCausalLMLoss"), *[(nn.Linear, "forward")] * self.defers_logits]

    def plan(self, module: Any, kwargs: dict[str, Any] | None) -> Plan:
        if kwargs is not None and kwargs.get("labels") is None:
            return Extent.NONE, "the model is called without labels=, so the job computes the loss"
        if module.loss_function is not _loss_module().ForCausalLMLoss:
            return Extent.NONE, OTHER_LOSS
        if not self.defers_logits:
            return Extent.PART, ""
        if obstacle := _head_obstacle(module.lm_head):
            return Extent.PART, obstacle
        if kwargs is not None and not module.training:
            return Extent.PART, "the model is in evaluation mode"
        # A compiled graph's outputs are all computed, so logits are deferred only outside one.
        if torch.compiler.is_compiling() and not graph_may_break():
            return Extent.PART, "the model is compiled as one graph"
        return Extent.WHOLE, ""

    def forward(self, original: Forward, extent: Extent) -> Forward:
        def with_logits(model: Any, /, *args: Any, **kwargs: Any) -> Any:
            return original(Overlay(model, {"loss_function": _Head(model).loss}), *args, **kwargs)

        def deferring(model: Any, /, *args: Any, **kwargs: Any) -> Any:
            head = _Head(model)
            members = {
                "lm_head": CalledAs(model.lm_head, head.deferred_logits),
                "loss_function": head.deferred_loss,
            }
            output = original(Overlay(model, members), *args, **kwargs)
            head.finish()
            return output

        return deferring if extent == Extent.WHOLE else with_logits

    def check(self, module: Any) -> None:
        # Asking such a model for its loss function would make it warn.
        code = undecorated(original_forward(owner_of(module))).__code__
        if "loss_function" not in code.co_names or (
            module.loss_function is not _loss_module().ForCausalLMLoss
        ):
            raise Unsuitable(OTHER_LOSS)
        classes = module.config.get_text_config().vocab_size
        parts = {
            module.base_model_prefix: unhooked(_Backbone()),
            "lm_head": random_linear(outputs=classes),
        }
        model = stand_in(module, **parts)
        labels = torch.randint(classes, (2, 4))
        labels[0, 2] = -100
        calls: list[dict[str, Any]] = [{}, {"num_items_in_batch": 7, "shift_labels": labels}]
        common: dict[str, Any] = {"labels": labels, "return_dict": True}
        # The routers' loss stays the model's own code, and the stand-in has no routers.
        if getattr(module.config.get_text_config(), "output_router_logits", False):
            common["output_router_logits"] = False
        outputs: list[Any] = []

        def losses_by(forward: Forward) -> Forward:
            def losses(x: Tensor) -> list[Tensor]:
                outputs[:] = [forward(model, inputs_embeds=x, **common, **call) for call in calls]
                return [output.loss for output in outputs]

            return losses

        extent = Extent.WHOLE if self.defers_logits else Extent.PART
        theirs, ours = map(losses_by, forwards_of(module, self, extent))
        compare(theirs, ours, torch.randn(2, 4, WIDTH, dtype=torch.float64))
        if self.defers_logits and getattr(outputs[0].logits, "is_computed", True):
            raise Unsuitable(CHANGES_LOGITS)
