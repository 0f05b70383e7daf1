#include "kernels/attention/cuda/tiled/passes.h"

#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <mutex>

#include "kernels/chain/dropout.h"
#include "kernels/common/integer_math.h"
#include "references/ops/attention_dropout.h"

namespace simmer::kernels::tiled {
namespace {

using ::tiled::Arguments;
using ::tiled::kSide;
using ::tiled::Strided;

Passes::Four four_of(c10::IntArrayRef values) {
  return {values[0], values[1], values[2], values[3]};
}

/// For four dimensions, with 0 for those of one element.
Passes::Four broadcast_strides(c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  Passes::Four all{};
  for (std::size_t dim = 0; dim < sizes.size(); ++dim) {
    all.at(dim + all.size() - sizes.size()) = sizes[dim] == 1 ? 0 : strides[dim];
  }
  return all;
}

void* address_of(const at::Tensor& tensor) {
  return tensor.defined() ? const_cast<void*>(tensor.const_data_ptr()) : nullptr;
}

Strided strided(const at::Tensor& tensor, c10::IntArrayRef strides) {
  return {address_of(tensor), strides[0], strides[1], static_cast<int>(strides[2]),
          static_cast<int>(strides[3])};
}

Strided strided(const at::Tensor& tensor) { return strided(tensor, tensor.strides()); }

at::Tensor contiguous_copy(const at::Tensor& tensor) {
  return tensor.clone(at::MemoryFormat::Contiguous);
}

/// `tensor`, or a copy if the kernels cannot read its rows.
at::Tensor with_readable_rows(const at::Tensor& tensor) {
  const TensorSpec spec = TensorSpec::of(tensor);
  return Attention::has_aligned_rows(spec) && !spec.is_huge() ? tensor : contiguous_copy(tensor);
}

/// A trial's outputs are views, and autograd would tie their history to their base.
at::Tensor new_tensor(Memory& memory, const TensorSpec& spec) {
  const at::Tensor tensor = memory.output(spec);
  return tensor.is_view() ? tensor.variable_data() : tensor;
}

TensorSpec spec_like(const at::Tensor& tensor, const Passes::Four& strides) {
  return {tensor.scalar_type(), c10::DimVector(tensor.sizes()),
          c10::DimVector(strides.begin(), strides.end())};
}

Arguments arguments_of(const Variant& variant, const std::vector<at::Tensor>& saved,
                       Passes::Scalars scalars) {
  const auto size = [&](Saved tensor, int dim) {
    return static_cast<int>(saved[tensor].size(dim));
  };
  return {.query = strided(saved[kQuery]),
          .key = strided(saved[kKey]),
          .value = strided(saved[kValue]),
          .mask = {address_of(saved[kMaskTiles]),
                   static_cast<::tiled::Kind*>(address_of(saved[kMaskKinds])), size(kMaskKinds, 0),
                   size(kMaskKinds, 1), size(kMaskKinds, 2)},
          .kept = static_cast<unsigned*>(address_of(saved[kKept])),
          .unrounded = variant.stands_in_for_math != 0
                           ? static_cast<float*>(address_of(saved[kResult]))
                           : nullptr,
          .normalizers = static_cast<float*>(address_of(saved[kNormalizers])),
          .batch = size(kQuery, Attention::kBatch),
          .heads = size(kQuery, Attention::kHeads),
          .group = size(kQuery, Attention::kHeads) / size(kKey, Attention::kHeads),
          .queries = size(kQuery, Attention::kTokens),
          .keys = size(kKey, Attention::kTokens),
          .query_tiles = static_cast<int>(ceil_div(size(kQuery, Attention::kTokens), kSide)),
          .key_tiles = size(kMaskKinds, 3),
          .scale = static_cast<float>(scalars.scale),
          .kept_scale = static_cast<float>(1 / (1 - scalars.rate))};
}

/// Advances the generator as stock's dropout of that many weights does.
::tiled::Draw draw_for(c10::Device device, std::int64_t weights, double rate) {
  const chains::DropoutGrid grid(target_of(device), weights);
  at::Generator generator = dropout_generator(device);
  const std::scoped_lock lock(generator.mutex());
  const at::PhiloxCudaState state =
      generator.get<at::CUDAGeneratorImpl>()->philox_cuda_state(grid.offset);
  ::tiled::Draw draw{.threads = static_cast<unsigned>(grid.threads),
                     .chance_to_keep = static_cast<float>(1 - rate)};
  if (state.captured_) {
    draw.offset = state.offset_intragraph_;
    draw.seed_of_replay = reinterpret_cast<const long long*>(state.seed_.ptr);
    draw.offset_of_replay = reinterpret_cast<const long long*>(state.offset_.ptr);
  } else {
    draw.seed = state.seed_.val;
    draw.offset = state.offset_.val;
  }
  return draw;
}

void launch(const Variant& variant, Variant::Entry entry, c10::Device device, dim3 grid,
            const auto&... arguments) {
  const int threads = entry == Variant::kPack ? ::tiled::kPackingThreads : ::tiled::kThreads;
  variant.kernel(entry, device)
      .launch({grid, dim3(threads), static_cast<unsigned>(variant.shared_bytes(entry))},
              arguments...);
}

void add_room_for_mask(const Passes& passes, std::vector<at::Tensor>& saved, Memory& memory) {
  c10::DimVector sizes{passes.mask_sizes[0], passes.mask_sizes[1],
                       ceil_div(passes.mask_sizes[2], kSide),
                       ceil_div(passes.mask_sizes[3], kSide)};
  for (int dim = 0; dim < 3; ++dim) {
    sizes[dim] = passes.mask_strides.at(dim) == 0 ? 1 : sizes[dim];
  }
  saved[kMaskKinds] = new_tensor(memory, TensorSpec::contiguous(at::kByte, sizes));
  const bool has_bias = passes.variant.has_bias != 0;
  sizes.push_back(has_bias ? kSide * kSide : ::tiled::kWordsOfBits);
  saved[kMaskTiles] = new_tensor(
      memory, TensorSpec::contiguous(has_bias ? saved[kQuery].scalar_type() : at::kInt, sizes));
}

void pack_mask(const Variant& variant, const Arguments& in, const at::Tensor& mask) {
  launch(variant, Variant::kPack, mask.device(),
         dim3(in.mask.query_tiles, in.mask.heads, in.mask.batch), in,
         strided(mask, broadcast_strides(mask.sizes(), mask.strides())));
}

}  // namespace

Passes Passes::of(const Attention& attention, const Variant& variant) {
  const TensorSpec& mask = attention.inputs[Attention::kMask];
  const bool stock_saves_mask = attention.stock == Attention::Backend::cudnn_attention ||
                                (attention.stock == Attention::Backend::efficient_attention &&
                                 Attention::has_aligned_rows(mask));
  Passes passes{.variant = variant,
                .result_strides = four_of(attention.result_strides()),
                .mask_dims = mask.dim(),
                .mask_strides = broadcast_strides(mask.sizes, mask.strides),
                .saves_bias = variant.has_bias != 0 && stock_saves_mask};
  for (int i = 0; i < std::ssize(passes.gradient_strides); ++i) {
    passes.gradient_strides.at(i) = four_of(attention.gradient_strides(attention.stock, i));
  }
  for (int dim = 0; dim < 4; ++dim) {
    passes.mask_sizes.at(dim) = attention.mask_size(dim);
  }
  return passes;
}

Passes::Forward Passes::forward(const Call& call, Memory& memory, bool trains) const {
  const at::Tensor& query = *call.inputs[kQuery];
  const c10::Device device = query.device();
  const std::int64_t batch = query.size(Attention::kBatch);
  const std::int64_t heads = query.size(Attention::kHeads);
  const std::int64_t query_tiles = ceil_div(query.size(Attention::kTokens), kSide);
  const std::int64_t key_tiles = ceil_div(mask_sizes.back(), kSide);
  const auto dense = [&](at::ScalarType dtype, c10::IntArrayRef sizes) {
    return new_tensor(memory, TensorSpec::contiguous(dtype, sizes));
  };
  // The math backend saves none of the job's tensors, so the job may change them afterwards.
  const bool is_private = trains && variant.stands_in_for_math != 0;

  Forward out{new_tensor(memory, spec_like(query, result_strides)), {}};
  std::vector<at::Tensor>& saved = out.saved;
  saved.resize(kSavedCount);
  for (const Saved operand : {kQuery, kKey, kValue}) {
    saved[operand] = with_readable_rows(*call.inputs[operand]);
  }
  add_room_for_mask(*this, saved, memory);
  if (variant.drops_out != 0) {
    saved[kKept] = dense(at::kInt, {batch, heads, query_tiles, key_tiles, ::tiled::kWordsOfBits});
  }
  if (trains) {
    saved[kResult] = is_private
                         ? dense(at::kFloat, {batch, heads, query_tiles * kSide, variant.width})
                         : out.result;
    saved[kNormalizers] = dense(at::kFloat, {batch, heads, query_tiles * kSide, 2});
  }

  const double rate = dropout_rate(call.scalars);
  Arguments in = arguments_of(variant, saved, {call.scalars[Attention::kScale], rate});
  in.result = strided(out.result);
  for (const Saved operand : {kQuery, kKey, kValue}) {
    if (is_private && saved[operand].is_same(*call.inputs[operand])) {
      saved[operand] = dense(query.scalar_type(), call.inputs[operand]->sizes());
      in.copies[operand] = strided(saved[operand]);
    }
  }
  pack_mask(variant, in, *call.inputs[Attention::kMask]);
  if (variant.drops_out != 0) {
    launch(variant, Variant::kDraw, device, dim3(query_tiles * key_tiles, heads, batch), in,
           draw_for(device, batch * heads * in.queries * in.keys, rate));
  }
  launch(variant, Variant::kAttend, device, dim3(query_tiles, heads, batch), in);
  if (saves_bias != 0) {
    saved[kBias] = *call.inputs[Attention::kMask];
    saved[kMaskTiles] = saved[kMaskKinds] = at::Tensor();
  }
  return out;
}

std::vector<at::Tensor> Passes::backward(std::vector<at::Tensor> saved, const at::Tensor& incoming,
                                         Scalars scalars, bool trains_bias) const {
  const c10::Device device = incoming.device();
  const c10::DeviceGuard guard(device);
  for (int i = 0; i < kSavedCount; ++i) {
    at::Tensor& tensor = saved[i];
    if (i <= kValue || (i == kResult && variant.stands_in_for_math == 0)) {
      tensor = with_readable_rows(tensor);
    } else if (i != kBias && tensor.defined() &&
               (!tensor.is_contiguous() || alignment_of(first_byte(tensor)) != kFullAlignment)) {
      tensor = contiguous_copy(tensor);
    }
  }
  const at::Tensor readable = with_readable_rows(incoming);
  TorchMemory memory(device);
  std::vector<at::Tensor> gradients(Attention::kMask + 1);
  for (const Saved operand : {kQuery, kKey, kValue}) {
    gradients[operand] = memory.output(spec_like(saved[operand], gradient_strides.at(operand)));
  }
  const c10::DataPtr notes = memory.scratch(2 * std::int64_t(saved[kNormalizers].nbytes()));
  if (saves_bias != 0) {
    add_room_for_mask(*this, saved, memory);
  }

  Arguments in = arguments_of(variant, saved, scalars);
  if (saves_bias != 0) {
    pack_mask(variant, in, saved[kBias]);
  }
  in.result = strided(saved[kResult]);
  in.incoming = strided(readable);
  in.of_query = strided(gradients[kQuery]);
  in.of_key = strided(gradients[kKey]);
  in.of_value = strided(gradients[kValue]);
  in.row_notes = static_cast<float*>(notes.get());
  launch(variant, Variant::kQueries, device, dim3(in.query_tiles, in.heads, in.batch), in);
  launch(variant, Variant::kKeys, device,
         dim3(in.key_tiles * variant.footprint().key_parts(), in.heads / in.group, in.batch), in);
  if (trains_bias) {
    at::Tensor& of_bias = gradients[Attention::kMask];
    of_bias = memory.output(TensorSpec::contiguous(incoming.scalar_type(), own_mask_sizes()));
    in.of_bias = strided(of_bias, broadcast_strides(of_bias.sizes(), of_bias.strides()));
    launch(variant, Variant::kBias, device,
           dim3(ceil_div(mask_sizes[2], kSide) * in.key_tiles, mask_sizes[1], mask_sizes[0]), in);
  }
  return gradients;
}

}  // namespace simmer::kernels::tiled
