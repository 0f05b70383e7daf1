// simmer::cross_entropy.

#include <ATen/core/Reduction.h>

#include "references/core/fused_operator.h"
#include "runtime/fused/loss.h"

namespace simmer::runtime {
namespace {

using at::Tensor;

Tensor cross_entropy(const Tensor& logits, const Tensor& target, std::int64_t ignore_index,
                     std::string_view reduction, double smoothing) {
  const ArgumentCheck check("cross_entropy", "logits", logits);
  const Loss loss = Loss::checked(check, logits, target, ignore_index, reduction, smoothing);
  const Tensor labels = target.flatten();
  if (const auto classes = logits.sym_size(-1).maybe_as_int()) {
    loss.check_labels("cross_entropy", labels, *classes);
  }
  const Tensor result = loss(as_matrix(logits), labels);
  return loss.reduction == at::Reduction::None ? result.view_symint(target.sym_sizes()) : result;
}

const PublicOperator kPublicCrossEntropy(
    "cross_entropy(Tensor logits, Tensor target, int ignore_index=-100,"
    " str reduction='mean', float label_smoothing=0.0) -> Tensor",
    cross_entropy);

}  // namespace
}  // namespace simmer::runtime
