"""The output layer and the loss of a causal language model."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from simmer import ops
from simmer._fuse.check import WIDTH, compare, random_linear, stand_in
from simmer._fuse.swap import Forward, Swap, Unsuitable, are_plain, is_watched


class _FusedModel:
    """Takes a model's place in one call of its own forward pass, with a fused loss function."""

    def __init__(self, model: Any, skips_logits: bool) -> None:
        self._model = model
        self._skips_logits = skips_logits
        self._hidden: Tensor | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def lm_head(self, hidden: Tensor) -> Any:
        """A model that goes on to scale or cap the logits fails on None, and so fails its check."""
        if self._skips_logits and are_plain(hidden):
            self._hidden = hidden
            return None
        return self._model.lm_head(hidden)

    def loss_function(self, logits: Any, labels: Tensor, vocab_size: int, **kwargs: Any) -> Any:
        rows = logits if self._hidden is None else self._hidden
        if not are_plain(rows):
            return self._model.loss_function(logits, labels, vocab_size, **kwargs)
        ignored = kwargs.get("ignore_index", -100)
        target = kwargs.get("shift_labels")
        if target is None:
            target = nn.functional.pad(labels[..., 1:], (0, 1), value=ignored)
        rows, target = rows.flatten(0, -2), target.flatten().to(rows.device)

        # Under gradient accumulation, the mean is over the labels of several batches.
        count = kwargs.get("num_items_in_batch")
        reduction: ops.Reduction = "mean" if count is None else "sum"
        if self._hidden is None:
            loss = ops.cross_entropy(rows, target, ignored, reduction)
        else:
            head = self._model.lm_head
            loss = ops.linear_cross_entropy(
                rows, head.weight, target, head.bias, ignored, reduction
            )
        loss = loss.float()
        if count is None:
            return loss
        return loss / (count.to(loss.device) if isinstance(count, Tensor) else count)


def _is_bare_linear(head: Any) -> bool:
    return type(head) is nn.Linear and not is_watched(head) and are_plain(head.weight)


def _usual_loss() -> Any:
    from transformers.loss.loss_utils import ForCausalLMLoss

    return ForCausalLMLoss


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
    skips_logits: bool  # in training

    @property
    def op(self) -> str:
        return "linear_cross_entropy" if self.skips_logits else "cross_entropy"

    def forward(self, original: Forward) -> Forward:
        usual_loss, may_skip = _usual_loss(), self.skips_logits

        def forward(model: Any, *args: Any, **kwargs: Any) -> Any:
            if kwargs.get("labels") is None or model.loss_function is not usual_loss:
                return original(model, *args, **kwargs)
            # A tuple leaves out what is None, so its later items would move up.
            as_dict = kwargs.get("return_dict")
            as_dict = model.config.return_dict if as_dict is None else as_dict
            skips = may_skip and model.training and as_dict and _is_bare_linear(model.lm_head)
            return original(_FusedModel(model, skips), *args, **kwargs)

        return forward

    def check(self, module: Any) -> None:
        if module.loss_function is not _usual_loss():
            raise Unsuitable("is not the loss of a causal language model")
        if self.skips_logits and not _is_bare_linear(module.lm_head):
            raise Unsuitable("is wrapped, hooked, sharded or quantised")
        classes = module.config.get_text_config().vocab_size
        parts = {
            module.base_model_prefix: _Backbone(),
            "lm_head": random_linear(outputs=classes),
        }
        labels = torch.randint(classes, (2, 4))
        labels[0, 2] = -100
        calls: list[dict[str, Any]] = [{}, {"num_items_in_batch": 7, "shift_labels": labels}]

        def losses_of(model: nn.Module) -> Forward:
            return lambda x: [
                model.forward(inputs_embeds=x, labels=labels, return_dict=True, **call).loss
                for call in calls
            ]

        theirs, ours = stand_in(module, **parts), stand_in(module, self, **parts)
        compare(losses_of(theirs), losses_of(ours), torch.randn(2, 4, WIDTH, dtype=torch.float64))
