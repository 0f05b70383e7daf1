// 1×1 convolutions of channels-first images whose planes are no multiple of 16 bytes, as products
// on Hopper's tensor cores. The libraries cannot load such planes, and transpose every tensor
// first.
//
// Variant: T, kWidth (a block has 128 × kWidth results), kStages, kChunk (the elements that one
// access to a plane moves), and the pass.

#ifdef __CUDACC_RTC__

#include "kernels/convolution/planes/shape.cuh"
#include "kernels/cuda/wgmma/tiles.cuh"
#include "kernels/cuda/words.cuh"

constexpr int kThreads = 2 * kWarpgroup;
constexpr int kHeight = 128;
constexpr unsigned kBytesOfA = kHeight * kLineBytes;
constexpr unsigned kStageBytes = kBytesOfA + kWidth * kLineBytes;

inline unsigned offset_of(const PiecedMatrix& matrix, unsigned line, unsigned place) {
  const unsigned piece = (place + __umulhi(place, matrix.magic)) >> matrix.shift;
  return (piece * (matrix.lines - 1) + line) * matrix.piece + place;
}

// Starts to copy kLines × kPlaces elements into panels, kSize at a time, with zeros past the ends.
template <int kLines, int kPlaces, int kSize>
void fetch(const PiecedMatrix& matrix, unsigned first_line, unsigned first_place, unsigned panels) {
  constexpr int kAcross = kPlaces / kSize;
  constexpr int kDown = kThreads / kAcross;
  const unsigned place = threadIdx.x % kAcross * kSize;
  const unsigned own_line = threadIdx.x / kAcross;
  const unsigned lines = first_place + place < matrix.places ? matrix.lines : 0;
  const T* const data = static_cast<const T*>(matrix.data);
  const T* const from = data + offset_of(matrix, first_line + own_line, first_place + place);
  const auto exists = [&](int i) { return first_line + own_line + i * kDown < lines; };
  const auto to = [&](int i) {
    return panels + place / kLine * kLines * kLineBytes +
           offset_in_panel(own_line + i * kDown, place % kLine);
  };
  if constexpr (kSize == 1) {
    // Too narrow for an asynchronous copy.
    constexpr int kBatch = 16;
#pragma unroll 1
    for (int first = 0; first < kLines / kDown; first += kBatch) {
      T values[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        values[i] = exists(first + i) ? from[(first + i) * kDown * matrix.piece] : T{};
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        *shared_at<T>(to(first + i)) = values[i];
      }
    }
  } else {
#pragma unroll
    for (int i = 0; i < kLines / kDown; ++i) {
      const T* const address = exists(i) ? from + i * kDown * matrix.piece : data;
      const unsigned bytes = exists(i) ? 2 * kSize : 0;
      if constexpr (kSize == 8) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to(i)), "l"(address),
                     "r"(bytes));
      } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to(i)), "l"(address),
                     "n"(2 * kSize), "r"(bytes));
      }
    }
  }
}

// `fetch_step(step, stage)` brings in a step's 64 terms of A and of B. Its tiles are free at the
// end.
template <bool kTransposesA, bool kTransposesB>
void multiply(float (&sums)[kWidth / 2], int steps, auto fetch_step) {
  const auto stage_of = [&](int step) { return first_tile() + step % kStages * kStageBytes; };
  const auto fetch_if_any = [&](int step) {
    if (step < steps) {
      fetch_step(step, stage_of(step));
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
#pragma unroll 1
  for (int step = 0; step < kStages - 1; ++step) {
    fetch_if_any(step);
  }
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    const unsigned a = stage_of(step) + threadIdx.x / kWarpgroup * (kBytesOfA / 2);
    const unsigned b = stage_of(step) + kBytesOfA;
    begin_products(sums);
#pragma unroll
    for (int term = 0; term < kLine; term += 16) {
      product<kTransposesA, kTransposesB>(sums, descriptor<kTransposesA>(a, term),
                                          descriptor<kTransposesB>(b, term), 1);
    }
    end_products();
    fetch_if_any(step + kStages - 1);
    await_products(sums);
  }
  __syncthreads();
}

#ifdef ENTRY_convolve_planes
// out = weight × in, or if kBackward its transpose × in.
extern "C" __global__ void __launch_bounds__(kThreads, kWidth == 128 ? 2 : 1)
    convolve_planes(const __grid_constant__ PiecedMatrix weight,
                    const __grid_constant__ PiecedMatrix in,
                    const __grid_constant__ PiecedMatrix out) {
  // Neighbouring blocks share their pixels.
  const unsigned down = (out.lines + kHeight - 1) / kHeight;
  const unsigned first_row = blockIdx.x % down * kHeight;
  const unsigned first_pixel = blockIdx.x / down * kWidth;
  float sums[kWidth / 2] = {};
  multiply<kBackward, true>(sums, (in.lines + kLine - 1) / kLine, [&](int step, unsigned stage) {
    if constexpr (kBackward) {
      fetch<kLine, kHeight, 8>(weight, step * kLine, first_row, stage);
    } else {
      fetch<kHeight, kLine, 8>(weight, first_row, step * kLine, stage);
    }
    fetch<kLine, kWidth, kChunk>(in, step * kLine, first_pixel, stage + kBytesOfA);
  });

  constexpr int kPitch = kWidth + 8;  // against bank conflicts
  T* const tile = shared_at<T>(first_tile());
#pragma unroll
  for (int i = 0; i < kWidth / 2; i += 2) {
    const unsigned row = threadIdx.x / kWarpgroup * 64 + row_of_sum(i);
    write<2>(tile + row * kPitch + column_of_sum(i), [&](int j) { return sums[i + j]; });
  }
  __syncthreads();
  constexpr int kAcross = kWidth / kChunk;
  const unsigned pixel = threadIdx.x % kAcross * kChunk;
  const unsigned rows = first_pixel + pixel < out.places ? min(kHeight, out.lines - first_row) : 0;
  T* const to = static_cast<T*>(out.data) + offset_of(out, first_row, first_pixel + pixel);
#pragma unroll 8
  for (unsigned row = threadIdx.x / kAcross; row < rows; row += kThreads / kAcross) {
    Pack<unsigned short, kChunk> bits;
    memcpy(&bits, __builtin_assume_aligned(tile + row * kPitch + pixel, sizeof(bits)),
           sizeof(bits));
    store(reinterpret_cast<unsigned short*>(to + row * out.piece), bits);
  }
}
#endif

#ifdef ENTRY_correlate_planes
// The weight's gradient. Each y of the grid takes `steps` × 64 pixels, and writes one of the
// `parts`.
extern "C" __global__ void __launch_bounds__(kThreads, kWidth == 128 ? 2 : 1)
    correlate_planes(const __grid_constant__ PiecedMatrix gradient,
                     const __grid_constant__ PiecedMatrix in, int steps, float* parts) {
  const unsigned down = (gradient.lines + kHeight - 1) / kHeight;
  const unsigned first_row = blockIdx.x % down * kHeight;
  const unsigned first_column = blockIdx.x / down * kWidth;
  float sums[kWidth / 2] = {};
  multiply<false, false>(sums, steps, [&](int step, unsigned stage) {
    const unsigned pixel = (blockIdx.y * steps + step) * kLine;
    fetch<kHeight, kLine, kChunk>(gradient, first_row, pixel, stage);
    fetch<kWidth, kLine, kChunk>(in, first_column, pixel, stage + kBytesOfA);
  });
  float* const part = parts + 1LL * blockIdx.y * gradient.lines * in.lines;
#pragma unroll
  for (int i = 0; i < kWidth / 2; i += 2) {
    const unsigned row = first_row + threadIdx.x / kWarpgroup * 64 + row_of_sum(i);
    const unsigned column = first_column + column_of_sum(i);
    if (row < gradient.lines && column < in.lines) {
      write<2>(part + row * in.lines + column, [&](int j) { return sums[i + j]; });
    }
  }
}
#endif

#ifdef ENTRY_add_planes_parts
extern "C" __global__ void __launch_bounds__(kThreads)
    add_planes_parts(const float* __restrict__ parts, T* result, int count, unsigned elements) {
  const unsigned element = (blockIdx.x * kThreads + threadIdx.x) * 2;
  if (element < elements) {
    Pack<float, 2> sum{};
#pragma unroll 8
    for (int part = 0; part < count; ++part) {
      const Pack<float, 2> terms = load<2>(parts + 1LL * part * elements + element);
      sum = {{sum[0] + terms[0], sum[1] + terms[1]}};
    }
    write<2>(result + element, [&](int j) { return sum[j]; });
  }
}
#endif

#else

#include <algorithm>
#include <numeric>

#include "kernels/common/integer_math.h"
#include "kernels/convolution/plan.h"
#include "kernels/convolution/planes/shape.cuh"
#include "kernels/cuda/wgmma/instruction.h"
#include "references/support/rows.h"

namespace simmer::kernels::convolution::planes {
namespace {

struct Tiling {
  static constexpr int kThreads = 256;
  static constexpr int kHeight = 128;
  static constexpr int kStep = 64;

  /// The narrow tiles leave room for a second block.
  int stages() const { return width == kHeight ? 3 : 4; }
  int bytes() const { return stages() * (kHeight + width) * kStep * 2; }
  std::int64_t tiles(std::int64_t rows, std::int64_t columns) const {
    return ceil_div(rows, kHeight) * ceil_div(columns, width);
  }
  Geometry geometry(dim3 grid) const {
    return {grid, dim3(kThreads), static_cast<unsigned>(bytes() + wgmma::kTileAlignment)};
  }

  int width;
};

/// Of [pieces, lines, ...].
PiecedMatrix matrix_of(const at::Tensor& tensor, std::int64_t pieces, std::int64_t lines) {
  const std::int64_t piece = tensor.numel() / pieces / lines;
  const MagicDivisor divisor(piece, 32);
  return {const_cast<void*>(tensor.const_data_ptr()), static_cast<unsigned>(lines),
          static_cast<unsigned>(pieces * piece),      static_cast<unsigned>(piece),
          static_cast<unsigned>(divisor.magic),       divisor.shift};
}

PiecedMatrix planes_of(const at::Tensor& images) {
  return matrix_of(images, images.size(0), images.size(1));
}

class PlanesPlan final : public ConvolutionPlan {
 public:
  PlanesPlan(const Case& c, Tiling tiling, Kernels kernels)
      : ConvolutionPlan(Convolution(c)),
        tiling_(tiling),
        kernels_(std::move(kernels)),
        blocks_at_once_(target_of(c.device).multiprocessors * (tiling.stages() == 3 ? 2L : 1L)) {}

 private:
  Outputs convolve(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& third,
                   Memory& memory) const override {
    if (!conv().is_backward()) {
      return {Convolution::with_bias(multiply(weight, input, conv().output_sizes, memory), third)};
    }
    return {conv().wanted[0] ? multiply(weight, third, input.sizes(), memory) : at::Tensor(),
            conv().wanted[1] ? correlate(third, input, memory) : at::Tensor(),
            conv().wanted[2] ? Convolution::bias_gradient(third) : at::Tensor()};
  }

  at::Tensor multiply(const at::Tensor& weight, const at::Tensor& images, c10::IntArrayRef sizes,
                      Memory& memory) const {
    at::Tensor result = memory.output(TensorSpec::contiguous(conv().input.dtype, sizes));
    const PiecedMatrix out = planes_of(result);
    kernels_[0].launch(tiling_.geometry(dim3(tiling_.tiles(out.lines, out.places))),
                       matrix_of(weight, 1, conv().filters()), planes_of(images), out);
    return result;
  }

  at::Tensor correlate(const at::Tensor& gradient, const at::Tensor& input, Memory& memory) const {
    const std::int64_t tiles = tiling_.tiles(conv().filters(), conv().channels());
    const std::int64_t all_steps = ceil_div(input.size(0) * conv().output_pixels(), Tiling::kStep);
    const std::int64_t steps =
        ceil_div(all_steps, std::max<std::int64_t>(1, blocks_at_once_ / tiles));
    const std::int64_t count = ceil_div(all_steps, steps);
    const std::int64_t elements = conv().weight.numel();
    at::Tensor result =
        memory.output(TensorSpec::contiguous(conv().input.dtype, conv().weight.sizes));
    const c10::DataPtr parts = memory.scratch(count * elements * std::int64_t{sizeof(float)});
    kernels_[1].launch(tiling_.geometry(dim3(tiles, count)), planes_of(gradient), planes_of(input),
                       static_cast<int>(steps), parts.get());
    kernels_[2].launch({dim3(ceil_div(elements / 2, Tiling::kThreads)), dim3(Tiling::kThreads)},
                       parts.get(), result.mutable_data_ptr(), static_cast<int>(count),
                       static_cast<unsigned>(elements));
    return result;
  }

  Tiling tiling_;
  Kernels kernels_;
  std::int64_t blocks_at_once_;
};

/// `width`: of a block's tile.
class Planes final : public JitImplementation {
 public:
  Planes() : JitImplementation(__FILE__, {.name = "planes", .compiles = true}) {}

  bool supports(const Case& c) const override {
    constexpr int kAligned = 8;
    const Convolution conv(c);
    const auto is_plain = [](const TensorSpec& spec) {
      return !spec.defined() || spec.dim() == 1 || rows::is_like_new(spec);
    };
    return conv.is_pointwise() && !conv.transposed && conv.groups == 1 && !conv.channels_last &&
           conv.input.dtype != at::kFloat && conv.channels() % kAligned == 0 &&
           conv.output_pixels() % kAligned != 0 && conv.output_pixels() > kAligned &&
           std::ranges::all_of(c.inputs, is_plain) && wgmma::runs_on(c.device);
  }

  std::vector<Configuration> configurations(const Case& /*c*/) const override {
    return {{{"width", 128}}, {{"width", 256}}};
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    if (std::ranges::count(configurations(c), configuration) == 0) {
      return {};
    }
    const Convolution conv(c);
    const Tiling tiling{static_cast<int>(configuration.get("width"))};
    Prelude prelude;
    prelude.type("T", conv.input.dtype)
        .constant("kWidth", tiling.width)
        .constant("kStages", tiling.stages())
        .constant("kChunk", static_cast<int>(std::gcd(conv.output_pixels(), 8)))
        .constant("kBackward", conv.is_backward())
        .code(wgmma::definition(conv.input.dtype, tiling.width));
    const auto source = [&](const char* entry) {
      return wgmma::for_hopper({entry, prelude.text(), embedded(__FILE__)}, tiling.bytes());
    };
    std::vector sources{source("convolve_planes")};
    if (conv.wanted[1]) {
      sources.insert(sources.end(), {source("correlate_planes"), source("add_planes_parts")});
    }
    return {std::move(sources), [&c, tiling](const Kernels& kernels) {
              return std::make_unique<PlanesPlan>(c, tiling, kernels);
            }};
  }

  Features features(const Case& /*c*/, const Configuration& configuration) const override {
    return {log2_parameter(configuration, "width") - 7};
  }
};

const Registered<Planes> kRegistered({"convolution"});

}  // namespace
}  // namespace simmer::kernels::convolution::planes

#endif
