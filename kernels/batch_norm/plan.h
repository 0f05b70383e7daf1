#pragma once

#include <memory>

#include "kernels/common/integer_math.h"
#include "kernels/common/optional_tensors.h"
#include "kernels/cuda/channels/tiles.h"
#include "references/ops/batch_norm.h"
#include "references/support/normalization.h"

namespace simmer::kernels::batch_norm {

/// How a batch norm kernel covers a case.
template <typename Tiling>
struct Cover {
  Tiling tiling;
  std::int64_t splits;
  std::int64_t parts;
  Geometry geometry;
  std::int64_t applying_blocks;  // in a second pass
  bool in_one_launch;
  bool overlaps_launches = false;
};

template <typename Tiling>
class BatchNormPlan final : public Plan {
 public:
  BatchNormPlan(const BatchNorm& norm, const Kernel& kernel, const Cover<Tiling>& cover)
      : norm_(norm),
        kernel_(kernel),
        cover_(cover),
        shape_{
            .outer = norm.outer,
            .channels = norm.channels,
            .plane = norm.plane,
            .inverse_count = 1 / static_cast<double>(norm.count()),
            .unbiased = static_cast<double>(norm.count()) / static_cast<double>(norm.count() - 1),
            .splits = static_cast<unsigned>(cover.splits),
            .parts = static_cast<unsigned>(cover.parts)},
        statistic_(TensorSpec::contiguous(at::kFloat, {norm.channels})),
        parameter_(TensorSpec::contiguous(norm.parameter_dtype, {norm.channels})) {
    norm_.x.alignment = kFullAlignment;
  }

  Outputs run(const Call& call, Memory& memory) const override {
    Outputs outputs{memory.output(norm_.x)};
    NormData data{.x = address_of(*call.inputs[BatchNorm::kX]),
                  .weight = address_of(*call.inputs[BatchNorm::kWeight]),
                  .out = outputs[0].mutable_data_ptr()};
    if (norm_.backward) {
      bind_backward(call, memory, outputs, data);
    } else {
      bind_forward(call, memory, outputs, data);
    }
    const auto launch = [&](Phase phase, const Geometry& geometry) {
      kernel_.launch(geometry, phase, data, shape_, cover_.tiling, Ports());
    };
    if (cover_.in_one_launch && cover_.parts == 1) {
      launch(Phase::kWhole, cover_.geometry);
      return outputs;
    }

    constexpr std::int64_t kCoefficientBytes = 4 * sizeof(double);
    const std::int64_t sums = cover_.splits * norm_.channels * cover_.parts;
    const c10::DataPtr scratch =
        memory.scratch((sums * std::int64_t{sizeof(Sums)}) + (norm_.channels * kCoefficientBytes));
    data.sums = static_cast<Sums*>(scratch.get());
    data.coefficients = data.sums + sums;
    if (cover_.in_one_launch) {
      mark_missing(data.sums, sums);
      launch(Phase::kWhole, cover_.geometry);
    } else {
      constexpr unsigned kWarp = 32;
      Geometry geometry = cover_.geometry;
      launch(Phase::kSum, geometry);
      geometry.starts_early = cover_.overlaps_launches;
      geometry.grid = dim3(ceil_div(norm_.channels, geometry.block.x / kWarp));
      launch(Phase::kFinish, geometry);
      geometry.grid = dim3(cover_.applying_blocks);
      launch(Phase::kApply, geometry);
    }
    return outputs;
  }

 private:
  void bind_forward(const Call& call, Memory& memory, Outputs& outputs, NormData& data) const {
    data.bias = address_of(*call.inputs[BatchNorm::kBias]);
    data.mean = add_output(outputs, memory, statistic_);
    data.rstd = add_output(outputs, memory, statistic_);
    if (norm_.cudnn) {
      outputs.push_back(memory.output(TensorSpec::contiguous(at::kByte, {0})));
    }
    if (!call.destinations.empty()) {
      data.running_mean = call.destinations[0]->mutable_data_ptr();
      data.running_variance = call.destinations[1]->mutable_data_ptr();
    }
    data.eps = call.scalars[0];
    data.momentum = call.scalars[1];
  }

  void bind_backward(const Call& call, Memory& memory, Outputs& outputs, NormData& data) const {
    const bool wanted = (norm_.mask & normalization::kOfWeight) != 0;
    data.grad = address_of(*call.inputs[BatchNorm::kGrad]);
    data.saved_mean = address_of(*call.inputs[BatchNorm::kMean]);
    data.saved_rstd = address_of(*call.inputs[BatchNorm::kRstd]);
    data.grad_weight = add_output(outputs, memory, parameter_, wanted);
    data.grad_bias = add_output(outputs, memory, parameter_, wanted);
  }

  BatchNorm norm_;
  Kernel kernel_;
  Cover<Tiling> cover_;
  NormShape shape_;
  TensorSpec statistic_;
  TensorSpec parameter_;
};

inline chain::Ports ports_of(const BatchNorm& norm) {
  return {norm.backward ? int{BatchNorm::kGrad} : int{BatchNorm::kX}, 0, norm.x.dtype};
}

template <typename Tiling>
Program program_of(const BatchNorm& norm, KernelSource source, const Cover<Tiling>& cover) {
  return {{std::move(source)}, [=](const Kernels& kernels) {
            return std::make_unique<BatchNormPlan<Tiling>>(norm, kernels[0], cover);
          }};
}

}  // namespace simmer::kernels::batch_norm
