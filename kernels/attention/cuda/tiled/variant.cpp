#include "kernels/attention/cuda/tiled/variant.h"

#include <array>
#include <cmath>
#include <map>
#include <mutex>
#include <tuple>

#include "kernels/cuda/wgmma/instruction.h"

namespace simmer::kernels::tiled {

Variant Variant::of(const Attention& attention, bool uses_wgmma) {
  const bool has_bias = attention.inputs[Attention::kMask].dtype != at::kBool;
  return {.dtype = static_cast<std::int64_t>(attention.dtype),
          .width = attention.width,
          .has_bias = has_bias,
          .shows_hidden_rows = !has_bias && std::isfinite(attention.hidden_score()),
          .drops_out = attention.dropout,
          .stands_in_for_math = attention.stock == Attention::Backend::math,
          .uses_wgmma = uses_wgmma};
}

std::vector<Variant::Entry> Variant::entries_of(const Attention& attention) {
  std::vector entries{kPack, kAttend};
  if (attention.dropout) {
    entries.push_back(kDraw);
  }
  if (attention.gradients > 0) {
    entries.insert(entries.end(), {kQueries, kKeys});
  }
  if (attention.gradients > Attention::kMask) {
    entries.push_back(kBias);
  }
  return entries;
}

KernelSource Variant::source(Entry entry) const {
  constexpr std::array kNames{"pack_mask",          "draw_kept",
                              "attend_tiles",       "differentiate_queries",
                              "differentiate_keys", "differentiate_bias"};
  const auto type = static_cast<at::ScalarType>(dtype);
  Prelude prelude;
  if (entry != kDraw) {
    prelude.type("T", type).constant("kBias", has_bias);
  }
  if (entry == kPack) {
    prelude.constant("kShowsHiddenRows", shows_hidden_rows);
  }
  if (entry < kAttend) {
    return {kNames.at(entry), prelude.text(), embedded("kernels/attention/cuda/tiled/masks.cu")};
  }
  prelude.constant("kWidth", width)
      .constant("kDropout", drops_out)
      .constant("kPrecise", stands_in_for_math)
      .constant("kWgmma", uses_wgmma)
      .code(wgmma::definition(type, ::tiled::kSide));
  return {.entry = kNames.at(entry),
          .prelude = prelude.text(),
          .file = embedded(entry == kAttend ? "kernels/attention/cuda/tiled/forward.cu"
                                            : "kernels/attention/cuda/tiled/backward.cu"),
          .most_shared_bytes = shared_bytes(entry),
          .is_specific = uses_wgmma != 0};
}

int Variant::shared_bytes(Entry entry) const {
  if (entry < kAttend) {
    return 0;
  }
  return wgmma::kTileAlignment + (entry == kBias ? footprint().bytes(0, 4)
                                                 : footprint().bytes(entry == kAttend ? 1 : 2, 2));
}

const Kernel& Variant::kernel(Entry entry, c10::Device device) const {
  static auto* const mutex = new std::mutex;
  static auto* const loaded = new std::map<std::tuple<Variant, Entry, c10::DeviceIndex>, Kernel>;
  const std::tuple key(*this, entry, device.index());
  const std::scoped_lock lock(*mutex);
  auto found = loaded->find(key);
  if (found == loaded->end()) {
    const std::optional<Kernel> kernel = Kernel::load(source(entry), device, Wait::kYes);
    TORCH_INTERNAL_ASSERT(kernel.has_value());
    found = loaded->emplace(key, *kernel).first;
  }
  return found->second;
}

}  // namespace simmer::kernels::tiled
