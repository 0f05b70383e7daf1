"""The output layer and the loss of a causal language model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from simmer import ops
from simmer._fuse.check import WIDTH, compare, forwards_of, random_linear, stand_in
from simmer._fuse.deferred import graph_may_break, outside_graphs
from simmer._fuse.fusion import CalledAs, Overlay
from simmer._fuse.logits import DeferredLogits
from simmer._fuse.swap import Extent, Forward, Swap, Unsuitable, are_plain, is_bare_linear


def _is_recorded(hidden: Tensor) -> bool:
    """A recording or a transform would miss a product that comes after it has ended."""
    return bool(
        (hidden.is_cuda and torch.cuda.is_current_stream_capturing())
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._get_tracing_state() is not None
        or get_proxy_mode() is not None
    )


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
            return self._model.loss_function(logits, labels, vocab_size, **kwargs)
        return _loss(logits, labels, kwargs)

    @outside_graphs
    def deferred_logits(self, hidden: Any) -> Any:
        head = self._model.lm_head
        if (
            not are_plain(hidden)
            or not (hidden.is_cuda or hidden.is_cpu)
            or _is_recorded(hidden)
            # A few rows' logits and loss take less memory than a copy of the weight.
            or 2 * hidden.shape[:-1].numel() < hidden.shape[-1]
        ):
            return head(hidden)
        self._deferred.append(DeferredLogits((hidden, head.weight, head.bias)))
        return self._deferred[-1].tensor

    @outside_graphs
    def deferred_loss(self, logits: Any, labels: Tensor, vocab_size: int, **kwargs: Any) -> Any:
        for each in self._deferred:
            # Once they are computed, the model may have changed them in place.
            if logits is each.tensor and not logits.is_computed and logits.shape[-1] == vocab_size:
                return _loss(each, labels, kwargs)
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

    @property
    def op(self) -> str:
        return "linear_cross_entropy" if self.defers_logits else "cross_entropy"

    def skipped_functions(self, original: Forward) -> Sequence[tuple[object, str]]:
        return [(_loss_module(), "ForCausalLMLoss"), *[(nn.Linear, "forward")] * self.defers_logits]

    def extent(self, module: Any, kwargs: dict[str, Any]) -> Extent:
        usual_loss = _loss_module().ForCausalLMLoss
        if kwargs.get("labels") is None or module.loss_function is not usual_loss:
            return Extent.NONE
        # A compiled graph's outputs are all computed, so logits are deferred only outside one.
        defers = (
            self.defers_logits
            and module.training
            and is_bare_linear(module.lm_head)
            and (not torch.compiler.is_compiling() or graph_may_break())
        )
        return Extent.WHOLE if defers else Extent.PART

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
        if module.loss_function is not _loss_module().ForCausalLMLoss:
            raise Unsuitable("is not the loss of a causal language model")
        if self.defers_logits and not is_bare_linear(module.lm_head):
            raise Unsuitable("is wrapped, hooked, sharded or quantised")
        classes = module.config.get_text_config().vocab_size
        parts = {
            module.base_model_prefix: _Backbone(),
            "lm_head": random_linear(outputs=classes),
        }
        model = stand_in(module, **parts)
        labels = torch.randint(classes, (2, 4))
        labels[0, 2] = -100
        calls: list[dict[str, Any]] = [{}, {"num_items_in_batch": 7, "shift_labels": labels}]
        outputs: list[Any] = []

        def losses_by(forward: Forward) -> Forward:
            def losses(x: Tensor) -> list[Tensor]:
                outputs[:] = [
                    forward(model, inputs_embeds=x, labels=labels, return_dict=True, **call)
                    for call in calls
                ]
                return [output.loss for output in outputs]

            return losses

        extent = Extent.WHOLE if self.defers_logits else Extent.PART
        theirs, ours = map(losses_by, forwards_of(module, self, extent))
        compare(theirs, ours, torch.randn(2, 4, WIDTH, dtype=torch.float64))
        if self.defers_logits and getattr(outputs[0].logits, "is_computed", True):
            raise Unsuitable("the model changes its logits before the loss")
