#include "kernels/convolution/stencil/tiling.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "kernels/common/integer_math.h"
#include "kernels/cuda/prelude.h"

namespace simmer::kernels {
namespace {

constexpr std::int64_t kWarp = 32;
constexpr std::int64_t kMostTaps = 49;
constexpr std::int64_t kLargestStride = 2;
constexpr std::int64_t kLongestSide = 14;
/// Offsets within a tile are 32 bits wide, and those along a row are part of the instruction.
constexpr std::int64_t kLongestRow = 1 << 24;
/// The compiler needs about half as many again, for addresses and for loads in flight.
constexpr std::int64_t kMostRegisters = 170;
/// A tile is unrolled, and a longer one takes seconds to compile.
constexpr std::int64_t kMostProducts = 1600;
/// A thread reads its weights and hands in its sums once, which several tiles must pay for.
constexpr std::int64_t kTilesPerThread = 12;
constexpr std::int64_t kMostWaves = 8;
constexpr std::size_t kOffered = 4;

}  // namespace

bool StencilTiling::suits(const Convolution& conv) {
  const c10::IntArrayRef kernel = conv.kernel();
  return conv.is_planar() && conv.is_depthwise() && conv.filters() == conv.channels() &&
         !conv.is_dilated() && conv.taps() <= kMostTaps &&
         std::ranges::max(conv.stride) <= kLargestStride && conv.padding[0] < kernel[0] &&
         conv.padding[1] < kernel[1] &&
         (conv.input.sizes[3] + kernel[1]) * conv.channels() < kLongestRow;
}

std::vector<Configuration> StencilTiling::promising(const Convolution& conv) {
  std::multimap<double, Configuration> by_effort;
  for (const int rows : {1, 2, 4, 7}) {
    for (const int columns : {1, 2, 4, 7, 8, 14}) {
      for (const int channels : {1, 2, 4, 8}) {
        Configuration configuration{{"rows", rows}, {"columns", columns}, {"channels", channels}};
        if (const auto tiling = of(conv, configuration)) {
          by_effort.emplace(tiling->effort(), std::move(configuration));
        }
      }
    }
  }
  std::vector<Configuration> found;
  for (auto it = by_effort.begin(); it != by_effort.end() && found.size() < kOffered; ++it) {
    found.push_back(it->second);
  }
  return found;
}

std::optional<StencilTiling> StencilTiling::of(const Convolution& conv,
                                               const Configuration& configuration) {
  const Pair tile{configuration.get("rows"), configuration.get("columns")};
  const std::int64_t channels = configuration.get("channels");
  const std::int64_t widest = conv.channels_last ? std::ranges::min(conv.pack_widths()) : 1;
  if (std::ranges::min(tile) < 1 || std::ranges::max(tile) > kLongestSide || channels < 1 ||
      widest % channels != 0) {
    return std::nullopt;
  }
  StencilTiling tiling(conv, tile, channels);
  const bool fits = tiling.registers() <= kMostRegisters && tiling.products() <= kMostProducts;
  return fits ? std::optional(std::move(tiling)) : std::nullopt;
}

StencilTiling::StencilTiling(Convolution conv, Pair tile, std::int64_t channels)
    : conv_(std::move(conv)), tile_(tile), channels_(channels) {
  if (!conv_.channels_last) {
    input_pack_ = std::gcd(conv_.pack_widths()[0], input_tile()[1]);
    output_pack_ = std::gcd(conv_.pack_widths()[1], tile_[1]);
  }
}

StencilTiling::Pair StencilTiling::reach() const {
  Pair reach{};
  for (const int side : {0, 1}) {
    const std::int64_t overlap = conv_.kernel()[side] - 1;
    reach[side] = conv_.is_backward() ? tile_[side] + ceil_div(overlap, conv_.stride[side])
                                      : ((tile_[side] - 1) * conv_.stride[side]) + 1 + overlap;
  }
  return reach;
}

StencilTiling::Pair StencilTiling::tiles_per_image() const {
  Pair tiles{};
  for (const int side : {0, 1}) {
    // Inputs that no window reaches get a gradient too.
    const std::int64_t inputs = conv_.is_backward() ? conv_.input.sizes[2 + side] : 0;
    tiles[side] = std::max(ceil_div(conv_.output_sizes[2 + side], tile_[side]),
                           ceil_div(inputs, input_tile()[side]));
  }
  return tiles;
}

std::int64_t StencilTiling::products() const {
  return (conv_.is_backward() ? 2 : 1) * tile_[0] * tile_[1] * channels_ * taps();
}

std::int64_t StencilTiling::registers() const {
  const std::int64_t held = conv_.is_backward() ? 2 * (taps() + (input_tile()[0] * input_tile()[1]))
                                                : taps() + (tile_[0] * tile_[1]);
  return channels_ * (held + reach()[1]);
}

double StencilTiling::effort() const {
  constexpr double kPerTile = 70;
  constexpr double kPerAccess = 3;
  constexpr double kLineBytes = 128;
  constexpr double kIssuesPerLine = 4;  // the cache serves one line while four instructions start
  const bool is_backward = conv_.is_backward();
  const std::int64_t read_pack = is_backward ? output_pack_ : input_pack_;
  const std::int64_t halo = conv_.kernel()[1] > 1 && read_pack > 1 ? 1 : 0;
  const Pair own = is_backward ? input_tile() : tile_;
  const std::int64_t own_passes = is_backward ? 2 : 1;
  const std::int64_t own_packs =
      own_passes * own[0] * own[1] / (is_backward ? input_pack_ : output_pack_);
  const auto accesses =
      static_cast<double>((reach()[0] * (ceil_div(reach()[1], read_pack) + halo)) + own_packs);
  const auto conversions =
      static_cast<double>(channels_ * ((reach()[0] * reach()[1]) + (own_passes * own[0] * own[1])));
  const double issued =
      kPerTile + static_cast<double>(products()) + conversions + (kPerAccess * accesses);

  // In NCHW a warp's tiles wrap around the rows, and each band of them touches lines of its own.
  const Pair tiles = tiles_per_image();
  const auto size = static_cast<double>(conv_.input.element_size());
  const double row_lines = static_cast<double>(kWarp * own[1] * channels_) * size / kLineBytes;
  const double bands = static_cast<double>(kWarp) / static_cast<double>(tiles[1]);
  const double lines =
      std::max(1.0, conv_.channels_last
                        ? row_lines / static_cast<double>(own[1])
                        : std::min(row_lines * static_cast<double>(own[0]), row_lines + bands));
  return (issued + (kIssuesPerLine * accesses * lines / 2)) *
         static_cast<double>(conv_.input.sizes[0] * tiles[0] * tiles[1] * teams());
}

StencilShape StencilTiling::shape(std::int64_t resident_threads) const {
  const Pair per_image = tiles_per_image();
  const std::int64_t tiles = conv_.input.sizes[0] * per_image[0] * per_image[1];
  // Whole waves of blocks, in which all threads have as many tiles.
  const std::int64_t waves = std::clamp<std::int64_t>(
      tiles * teams() / (resident_threads * kTilesPerThread), 1, kMostWaves);
  const std::int64_t unit = conv_.channels_last ? 1 : kWarp;
  const std::int64_t most = std::max(unit, waves * resident_threads / teams() / unit * unit);
  const std::int64_t workers = round_up(ceil_div(tiles, ceil_div(tiles, most)), unit);
  const auto narrow = [](std::int64_t value) { return static_cast<unsigned>(value); };
  return {.channels = narrow(conv_.channels()),
          .input_rows = narrow(conv_.input.sizes[2]),
          .input_columns = narrow(conv_.input.sizes[3]),
          .output_rows = narrow(conv_.output_sizes[2]),
          .output_columns = narrow(conv_.output_sizes[3]),
          .tiles_down = narrow(per_image[0]),
          .tiles_across = narrow(per_image[1]),
          .tiles = narrow(tiles),
          .workers = narrow(workers)};
}

std::int64_t StencilTiling::blocks(const StencilShape& shape) const {
  return ceil_div(shape.workers * teams(), kThreads);
}

std::int64_t StencilTiling::shares(const StencilShape& shape) const {
  return conv_.channels_last ? shape.workers : shape.workers / kWarp;
}

std::vector<KernelSource> StencilTiling::sources() const {
  const Prelude element = Prelude().type("Element", conv_.input.dtype);
  Prelude prelude = element;
  prelude.constant("kThreads", kThreads)
      .constant("kChannelsLast", conv_.channels_last ? 1 : 0)
      .constant("kPixelStep", conv_.channels_last ? conv_.channels() : 1)
      .constant("kRows", tile_[0])
      .constant("kColumns", tile_[1])
      .constant("kChannels", channels_)
      .constant("kInputPack", input_pack_)
      .constant("kOutputPack", output_pack_)
      .constant("kOfInput", conv_.wanted[0] ? 1 : 0)
      .constant("kOfWeight", conv_.wanted[1] ? 1 : 0)
      .constant("kOfBias", conv_.wanted[2] ? 1 : 0);
  for (const int side : {0, 1}) {
    const std::string direction = side == 0 ? "Down" : "Across";
    prelude.constant("kSize" + direction, conv_.kernel()[side])
        .constant("kStride" + direction, conv_.stride[side])
        .constant("kPad" + direction, conv_.padding[side]);
  }
  if (!conv_.is_backward()) {
    return {
        {"stencil_forward", prelude.text(), embedded("kernels/convolution/stencil/forward.cu")}};
  }
  std::vector<KernelSource> sources{
      {"stencil_backward", prelude.text(), embedded("kernels/convolution/stencil/backward.cu")}};
  if (conv_.wanted[1] || conv_.wanted[2]) {
    sources.push_back(
        {"stencil_totals", element.text(), embedded("kernels/convolution/stencil/totals.cu")});
  }
  return sources;
}

}  // namespace simmer::kernels
