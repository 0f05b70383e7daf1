// Misaligned products, copied into aligned scratch memory and multiplied there.
//
// Hopper's fast kernels load tiles with the tensor memory accelerator, which needs every row on a
// 16-byte boundary. One odd extent, such as a vocabulary of 50257, otherwise costs several times
// what the copies do.

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "kernels/cuda/jit.h"
#include "kernels/matmul/cuda/lt_algorithm.h"
#include "kernels/matmul/cuda/lt_features.h"
#include "kernels/matmul/cuda/lt_product.h"
#include "kernels/matmul/cuda/padding.h"
#include "kernels/matmul/cuda/repitch.h"
#include "kernels/matmul/product_call.h"
#include "references/support/product.h"
#include "references/support/product_effort.h"

namespace simmer::kernels {
namespace {

/// Even with a whole K, an aligned product mostly beats a misaligned one.
constexpr auto kPaddedInstead = LtProduct::InsteadOfSplit::kNextBest;

Padding padding_of(const Product& product, const Configuration& configuration) {
  return {product, configuration.get("extend", 1) != 0};
}

class PaddedPlan final : public Plan {
 public:
  PaddedPlan(Product product, const Padding& padding, LtProduct lt, const Kernel& repitch)
      : product_(std::move(product)),
        lt_(std::move(lt)),
        repitch_(repitch),
        staged_bytes_(padding.scratch_bytes) {
    const auto copy = [&](const std::optional<Padding::Stage>& stage,
                          bool inward) -> std::optional<Copy> {
      if (!stage) {
        return std::nullopt;
      }
      return Copy{Repitch(repitch, product_.element_size(), stage->batch,
                          inward ? stage->original : stage->padded,
                          inward ? stage->padded : stage->original),
                  stage->offset};
    };
    a_ = copy(padding.a, true);
    b_ = copy(padding.b, true);
    addend_ = copy(padding.addend, true);
    out_ = copy(padding.out, false);
  }

  Outputs run(const Call& call, Memory& memory) const override {
    // The ops that compute the larger operand may write its copy themselves, so that comes first.
    const int first = repitch_.anchor ? repitch_.anchor->ports.input : chain::Ports::kNone;
    const at::Tensor scratch = offer(repitch_, call, memory, [&](Memory& given) -> Outputs {
      const at::Tensor bytes =
          given.output(TensorSpec::contiguous(at::kByte, {staged_bytes_ + lt_.workspace_bytes()}));
      if (const auto& copy = first == product_.a_input ? a_ : b_;
          first != chain::Ports::kNone && copy) {
        copy->repitch.run(call.inputs[first]->const_data_ptr(),
                          bytes.mutable_data_ptr<std::uint8_t>() + copy->offset);
      }
      return {bytes};
    })[0];
    ProductCall data(product_, call, memory);
    auto* const base = static_cast<char*>(scratch.mutable_data_ptr());
    const auto staged = [&](const std::optional<Copy>& copy, const void* original,
                            int input) -> const void* {
      if (copy && input != first) {
        copy->repitch.run(original, base + copy->offset);
      }
      return copy ? base + copy->offset : original;
    };
    void* const out = out_ ? base + out_->offset : data.out;
    lt_.run({staged(a_, data.a, product_.a_input), staged(b_, data.b, product_.b_input),
             staged(addend_, data.addend, Product::kAddend), out, base + staged_bytes_},
            call.scalars);
    if (out_) {
      out_->repitch.run(out, data.out);
    }
    return std::move(data.outputs);
  }

 private:
  struct Copy {
    Repitch repitch;
    std::int64_t offset;
  };

  Product product_;
  LtProduct lt_;
  Kernel repitch_;
  std::int64_t staged_bytes_;
  std::optional<Copy> a_;
  std::optional<Copy> b_;
  std::optional<Copy> addend_;
  std::optional<Copy> out_;
};

class Padded final : public JitImplementation {
 public:
  Padded() : JitImplementation(__FILE__, {.name = "padded", .anchors = true}) {}

  std::string fingerprint() const override {
    return fmt::format("{} {}", JitImplementation::fingerprint(), LtProduct::library_version());
  }

  bool supports(const Case& c) const override {
    const Product product = Product(c).with_row_major_output();
    // Plain fp32 kernels hardly mind alignment, so there the copies never pay.
    if (!product.out.is_row_major() || !c.op->work(c).tensor_cores) {
      return false;
    }
    const Padding padding(product, true);
    return padding.is_needed() && LtProduct::can_take(padding.padded);
  }

  std::vector<Configuration> configurations(const Case& c) const override {
    constexpr int kAlternatives = 3;
    const Product product = Product(c).with_row_major_output();
    const auto search = [&](const Configuration& base, int alternatives) {
      return LtProduct(padding_of(product, base).padded, c.device, kPaddedInstead)
          .configurations(base, alternatives);
    };
    auto found = search({{"extend", 1}}, kAlternatives);
    const Padding light(product, false);
    const Product extended = Padding(product, true).padded;
    if (light.is_needed() && (extended.m() != product.m() || extended.n() != product.n() ||
                              extended.k() != product.k())) {
      // Hopper's fast kernels refuse it, so it is not worth a search.
      const auto others = search({{"extend", 0}}, 0);
      found.insert(found.end(), others.begin(), others.end());
    }
    return found;
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    const Product product = Product(c).with_row_major_output();
    const Padding padding = padding_of(product, configuration);
    if (!padding.is_needed() || !LtProduct::can_take(padding.padded)) {
      return {};
    }
    const auto plan = [=, &c, &configuration](const Kernels& kernels) -> std::unique_ptr<Plan> {
      // cuBLASLt cannot start on a GPU that is only assumed.
      if (assumed_target()) {
        return nullptr;
      }
      LtProduct lt(padding.padded, c.device, kPaddedInstead);
      if (!lt.choose(configuration)) {
        return nullptr;
      }
      return std::make_unique<PaddedPlan>(product, padding, std::move(lt), kernels[0]);
    };
    KernelSource source = Repitch::source(product.result.dtype);
    const bool is_a = padding.a && (!padding.b || c.inputs[product.a_input].numel() >=
                                                      c.inputs[product.b_input].numel());
    const Product::Input larger = is_a ? product.a_input : product.b_input;
    if ((is_a || padding.b) && c.inputs[larger].is_dense() && c.destinations.empty()) {
      source.ports = {larger};
    }
    return {{source}, plan, true};
  }

  bool transfers(const Configuration& configuration) const override {
    return !splits_k(configuration);
  }

  Features features(const Case& c, const Configuration& configuration) const override {
    const Product product = Product(c).with_row_major_output();
    const Padding padding = padding_of(product, configuration);
    const Product& padded = padding.padded;
    const int copies = static_cast<int>(padding.a.has_value()) + padding.b.has_value() +
                       padding.addend.has_value() + padding.out.has_value();
    // The fastest kernels need whole chunks along every line, not just aligned starts.
    const auto is_ragged = [&](const Matrix& matrix) {
      const std::int64_t line = matrix.is_row_major() ? matrix.columns : matrix.rows;
      return line * product.element_size() % kFullAlignment != 0;
    };
    // The copies pay where there is much arithmetic for each byte that they move.
    const Work work = c.op->work(c);
    const auto copied = static_cast<double>(padding.scratch_bytes);
    Features features = algorithm_features(padded, configuration, c.device);
    const bool stays_ragged = is_ragged(padded.a) || is_ragged(padded.b) || is_ragged(padded.out);
    const ProductEffort effort(product, work);
    const double with_copies = (stays_ragged ? effort.as_laid_out() : effort.if_aligned()) +
                               (2 * copied) + (copies * ProductEffort::kLaunch / 2);
    features.append({stays_ragged ? 1.0F : 0.0F, static_cast<float>(copies - 2) / 2,
                     static_cast<float>(std::min(copied / work.bytes, 2.0)),
                     static_cast<float>(std::log(with_copies / effort.as_laid_out())) * 2});
    features.append(algorithm_details(padded, configuration));
    return features;
  }
};

const Registered<Padded> kPadded({"matmul"});

}  // namespace
}  // namespace simmer::kernels
