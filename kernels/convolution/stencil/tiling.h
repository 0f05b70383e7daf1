#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/convolution/stencil/shape.cuh"
#include "kernels/cuda/compiler.h"
#include "references/core/configuration.h"
#include "references/ops/convolution.h"

namespace simmer::kernels {

/// How the depthwise kernels cut one case into tiles. Needs no GPU.
class StencilTiling {
 public:
  static constexpr int kThreads = 128;

  /// Whether the kernels take this window at all.
  static bool suits(const Convolution& conv);
  /// The few configurations that promise the least work, best first.
  static std::vector<Configuration> promising(const Convolution& conv);
  /// Empty unless the configuration's tile, of `rows` and `columns` of outputs in as many
  /// `channels`, suits the case and fits a thread's registers.
  static std::optional<StencilTiling> of(const Convolution& conv,
                                         const Configuration& configuration);

  /// The pass itself, and after it the sum of the parameters' gradients if one is wanted.
  std::vector<KernelSource> sources() const;
  /// For a GPU that runs this many threads at once.
  StencilShape shape(std::int64_t resident_threads) const;
  std::int64_t blocks(const StencilShape& shape) const;
  /// How many shares of the parameters' gradients a backward pass leaves.
  std::int64_t shares(const StencilShape& shape) const;
  /// An estimate of the instructions that the whole case takes.
  double effort() const;

 private:
  /// Counts along the rows, and along the columns.
  using Pair = Convolution::Pair;

  StencilTiling(Convolution conv, Pair tile, std::int64_t channels);

  std::int64_t taps() const { return conv_.taps(); }
  /// The threads that share their channels make a team.
  std::int64_t teams() const { return conv_.channels() / channels_; }
  /// The inputs that the tile's strides step over.
  Pair input_tile() const { return {tile_[0] * conv_.stride[0], tile_[1] * conv_.stride[1]}; }
  /// What a tile reads of the input, or in a backward pass of the incoming gradient.
  Pair reach() const;
  Pair tiles_per_image() const;
  std::int64_t products() const;
  std::int64_t registers() const;

  Convolution conv_;
  Pair tile_;
  std::int64_t channels_;
  std::int64_t input_pack_ = 1;
  std::int64_t output_pack_ = 1;
};

}  // namespace simmer::kernels
