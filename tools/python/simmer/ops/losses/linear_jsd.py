"""The distillation loss of Agarwal et al. 2023, "On-Policy Distillation of Language Models"."""

from torch import Tensor

from simmer.ops._define import LIGER, op
from simmer.ops.losses._divergences import (
    BETA_IS_A_SHARE,
    LIGER_LINEAR_JSD,
    jensen_shannon,
    keep_logits_moderate,
    liger_linear_jsd,
    log_probabilities,
    suits_fused_heads,
)


@op(
    student="[...,d]",
    teacher="[...,dt]",
    student_weight="[classes,d]",
    teacher_weight="[classes,dt]",
    rules=BETA_IS_A_SHARE | {"temperature to be positive": lambda temperature: temperature > 0},
    constrain=lambda student, teacher, student_weight, teacher_weight: (
        keep_logits_moderate(student, student_weight),
        keep_logits_moderate(teacher, teacher_weight),
    ),
    constants="teacher teacher_weight",
    cases=["...=2x3 d=8 dt=12 classes=19 beta=0.3", "beta=0.0", "...=4 beta=1.0 temperature=2.0"],
    typical="...=4096 d=1024 dt=2048 classes=32000 beta=0.5",
)
def linear_jsd(
    student: Tensor,
    teacher: Tensor,
    student_weight: Tensor,
    teacher_weight: Tensor,
    beta: float = 0.5,
    temperature: float = 1.0,
) -> Tensor:
    """The `jsd` of the student's and the teacher's softmax(linear(x, weight) / temperature).

    The teacher gets no gradient. The reference holds all logits at once, and a backend does not.
    """
    log_p = log_probabilities(student, student_weight, temperature)
    log_q = log_probabilities(teacher.detach(), teacher_weight.detach(), temperature)
    return jensen_shannon(log_p, log_q, beta)


linear_jsd.backend(
    LIGER,
    LIGER_LINEAR_JSD,
    liger_linear_jsd,
    supports=lambda student, teacher, student_weight, teacher_weight: suits_fused_heads(
        student, student_weight, teacher, teacher_weight
    ),
)
