// Products on cuBLASLt, with the algorithm chosen by measurement and the descriptors kept.

#include <fmt/format.h>

#include <utility>

#include "kernels/common/embedded.h"
#include "kernels/cuda/kernel.h"
#include "kernels/matmul/cuda/lt_algorithm.h"
#include "kernels/matmul/cuda/lt_features.h"
#include "kernels/matmul/cuda/lt_product.h"
#include "kernels/matmul/product_call.h"
#include "references/core/registry.h"
#include "references/support/product.h"

namespace simmer::kernels {
namespace {

/// Where the heuristic splits K, stock does too, and a whole K is mostly several times slower.
constexpr auto kInstead = LtProduct::InsteadOfSplit::kNothing;

bool has_scales_on(const Product& product, c10::Device device) {
  constexpr int kAda = 89;
  constexpr int kHopper = 90;
  if (product.scales == Product::Scales::kNone) {
    return true;
  }
  const int capability = target_of(device).capability;
  return product.scales == Product::Scales::kWhole ? capability >= kAda : capability == kHopper;
}

class CublasLtPlan final : public Plan {
 public:
  CublasLtPlan(Product product, LtProduct lt) : product_(std::move(product)), lt_(std::move(lt)) {}

  Outputs run(const Call& call, Memory& memory) const override {
    ProductCall data(product_, call, memory);
    const c10::DataPtr workspace =
        lt_.workspace_bytes() > 0 ? memory.scratch(lt_.workspace_bytes()) : c10::DataPtr();
    lt_.run(
        {data.a, data.b, data.addend, data.out, workspace.get(), data.scale_of_a, data.scale_of_b},
        call.scalars);
    return std::move(data.outputs);
  }

 private:
  Product product_;
  LtProduct lt_;
};

class CublasLt final : public Implementation {
 public:
  CublasLt() : Implementation({.name = "cublaslt"}) {}

  std::string fingerprint() const override {
    return fmt::format("{} {}", source_hash(__FILE__), LtProduct::library_version());
  }

  bool supports(const Case& c) const override {
    const Product product = product_of(c);
    return LtProduct::can_take(product) && has_scales_on(product, c.device);
  }

  std::vector<Configuration> configurations(const Case& c) const override {
    constexpr int kAlternatives = 7;
    return LtProduct(product_of(c), c.device, kInstead).configurations({}, kAlternatives);
  }

  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& configuration,
                                Wait /*wait*/) const override {
    Product product = product_of(c);
    LtProduct lt(product, c.device, kInstead);
    if (!lt.choose(configuration)) {
      return nullptr;
    }
    return std::make_unique<CublasLtPlan>(std::move(product), std::move(lt));
  }

  bool transfers(const Configuration& configuration) const override {
    return !splits_k(configuration);
  }

  Features features(const Case& c, const Configuration& configuration) const override {
    const Product product = product_of(c);
    Features features = algorithm_features(product, configuration, c.device);
    features.append(algorithm_details(product, configuration));
    return features;
  }
};

const Registered<CublasLt> kCublasLt({"matmul", "scaled_mm"});

}  // namespace
}  // namespace simmer::kernels
