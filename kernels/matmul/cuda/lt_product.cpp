#include "kernels/matmul/cuda/lt_product.h"

#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAStream.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <mutex>
#include <stdexcept>

#include "kernels/matmul/cuda/lt_algorithm.h"
#include "kernels/matmul/cuda/split_k.h"

// cuBLASLt is column-major, where a row-major matrix reads as its transpose. So it is asked for
// outᵀ = bᵀ × aᵀ: its A is our b, and its B our a.

namespace simmer::kernels {
namespace {

/// What NVIDIA recommends for Hopper. Only algorithms that ask for a workspace get one.
constexpr std::uint64_t kMostWorkspaceBytes = 32 << 20;

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw std::runtime_error(std::string("cuBLASLt: ") + cublasLtGetStatusString(status));
  }
}

cublasLtHandle_t handle_of(c10::DeviceIndex device) {
  static std::array<std::once_flag, C10_COMPILE_TIME_MAX_GPUS> created;
  static std::array<cublasLtHandle_t, C10_COMPILE_TIME_MAX_GPUS> handles;
  std::call_once(created.at(device), [&] { check(cublasLtCreate(&handles.at(device))); });
  return handles.at(device);
}

cudaDataType_t data_type(at::ScalarType dtype) {
  switch (dtype) {
    case at::kFloat8_e4m3fn:
      return CUDA_R_8F_E4M3;
    case at::kFloat8_e5m2:
      return CUDA_R_8F_E5M2;
    case at::kHalf:
      return CUDA_R_16F;
    case at::kBFloat16:
      return CUDA_R_16BF;
    default:
      return CUDA_R_32F;
  }
}

LtTypes data_types(const Product& product) {
  const cudaDataType_t out = data_type(product.result.dtype);
  if (product.scales == Product::Scales::kNone) {
    return {out, out, out};
  }
  return {data_type(product.factor_dtypes[1]), data_type(product.factor_dtypes[0]), out};
}

cublasComputeType_t compute_type(const Product& product) {
  return product.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

template <typename T>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute, T value) {
  check(cublasLtMatmulDescSetAttribute(operation, attribute, static_cast<const void*>(&value),
                                       sizeof(T)));
}

template <typename T>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t attribute,
         T value) {
  check(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof(T)));
}

template <typename T>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute, T value) {
  check(cublasLtMatrixLayoutSetAttribute(layout, attribute, &value, sizeof(T)));
}

void describe(cublasLtMatrixLayout_t layout, const Matrix& matrix, cudaDataType_t type,
              const Product& product) {
  const Matrix lines = matrix.is_row_major() ? matrix : matrix.transposed();
  check(cublasLtMatrixLayoutInit(layout, type, lines.columns, lines.rows, lines.pitch()));
  if (product.batch > 1) {
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(product.batch));
    set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, lines.batch_stride);
  }
}

void set_scales(cublasLtMatmulDesc_t operation, const void* of_a, const void* of_b) {
  set(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, of_b);
  set(operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, of_a);
}

void describe_scales(cublasLtMatmulDesc_t operation, const Product& product) {
  set(operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, static_cast<std::int8_t>(product.sums_coarsely));
  // The heuristic sees only that there are scales, and how they are aligned.
  alignas(kFullAlignment) static constexpr float kStandIn = 0;
  set_scales(operation, &kStandIn, &kStandIn);
#if CUBLAS_VERSION >= 120900
  if (product.scales == Product::Scales::kLines) {
    set(operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    set(operation, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
  }
#endif
}

cublasOperation_t operation_on(const Matrix& matrix) {
  return matrix.is_row_major() ? CUBLAS_OP_N : CUBLAS_OP_T;
}

/// The heuristic cannot be told how the bias is aligned, so only a fully aligned one will do.
bool suits_bias_epilogue(const Product& product) {
  return product.addend && product.has_row_bias() && product.addend->column_stride == 1 &&
         product.addend->alignment == kFullAlignment;
}

}  // namespace

bool LtProduct::can_take(const Product& product) {
  const auto is_addressable = [](const Matrix& matrix) {
    return (matrix.is_row_major() || matrix.is_column_major()) &&
           std::max({matrix.rows, matrix.columns, matrix.row_stride, matrix.column_stride}) <=
               std::numeric_limits<std::int32_t>::max();
  };
  const auto is_like_output = [&](const Matrix& matrix) {
    return matrix.is_row_major() && is_addressable(matrix);
  };
  return (CUBLAS_VERSION >= 120900 || product.scales != Product::Scales::kLines) &&
         product.batch <= std::numeric_limits<std::uint16_t>::max() && is_addressable(product.a) &&
         is_addressable(product.b) && is_like_output(product.out) &&
         (!product.addend || suits_bias_epilogue(product) || is_like_output(*product.addend));
}

std::string LtProduct::library_version() {
  return fmt::format("cublasLt {}", cublasLtGetVersion());
}

LtProduct::LtProduct(const Product& product, c10::Device device, InsteadOfSplit instead)
    : product_(product),
      device_(device.index()),
      handle_(handle_of(device_)),
      uses_bias_(suits_bias_epilogue(product)),
      instead_(instead) {
  check(cublasLtMatmulDescInit(&operation_, compute_type(product), CUDA_R_32F));
  set(&operation_, CUBLASLT_MATMUL_DESC_TRANSA, operation_on(product.b));
  set(&operation_, CUBLASLT_MATMUL_DESC_TRANSB, operation_on(product.a));
  if (uses_bias_) {
    set(&operation_, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  }
  if (product.carveout > 0) {
    set(&operation_, CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET,
        at::cuda::getDeviceProperties(device_)->multiProcessorCount - product.carveout);
  }
  if (product.scales != Product::Scales::kNone) {
    describe_scales(&operation_, product);
  }
  const LtTypes types = data_types(product);
  describe(&a_, product.a, types.b, product);
  describe(&b_, product.b, types.a, product);
  describe(&out_, product.out, types.out, product);
  describe(&addend_, uses_bias_ ? product.out : product.addend.value_or(product.out), types.out,
           product);
}

std::vector<Configuration> LtProduct::ask_heuristic(const Configuration& base, int most,
                                                    bool may_split_k) const {
  const auto alignment = [&](const Matrix& matrix) {
    return static_cast<std::uint32_t>(matrix.line_alignment(product_.element_size()));
  };
  cublasLtMatmulPreferenceOpaque_t preference{};
  check(cublasLtMatmulPreferenceInit(&preference));
  set(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspaceBytes);
  set(&preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      may_split_k && product_.may_split_k ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                                          : CUBLASLT_REDUCTION_SCHEME_NONE);
  set(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(product_.b));
  set(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(product_.a));
  set(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
      alignment(uses_bias_ ? product_.out : product_.addend.value_or(product_.out)));
  set(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(product_.out));

  std::vector<cublasLtMatmulHeuristicResult_t> results(most);
  int count = 0;
  if (cublasLtMatmulAlgoGetHeuristic(handle_, &operation_, &b_, &a_, &addend_, &out_, &preference,
                                     most, results.data(), &count) != CUBLAS_STATUS_SUCCESS) {
    return {};
  }
  std::vector<Configuration> found;
  for (const auto& result : std::span(results).first(count)) {
    const Configuration configuration = with_algorithm(base, result.algo);
    if (result.state == CUBLAS_STATUS_SUCCESS && std::ranges::count(found, configuration) == 0) {
      found.push_back(configuration);
    }
  }
  return found;
}

bool LtProduct::needs_no_trial(const Configuration& algorithm) const {
  return !splits_k(algorithm) || is_proven_split(algorithm, product_, {c10::kCUDA, device_});
}

std::optional<Configuration> LtProduct::usual_algorithm() const {
  // Asking for one algorithm is much quicker, and that one mostly does.
  for (const auto& [most, may_split_k] : {std::pair{1, true}, {8, true}, {1, false}}) {
    for (const Configuration& algorithm : ask_heuristic({}, most, may_split_k)) {
      if (needs_no_trial(algorithm)) {
        return algorithm;
      }
    }
    if (instead_ == InsteadOfSplit::kNothing) {
      break;
    }
  }
  return std::nullopt;
}

std::vector<Configuration> LtProduct::configurations(const Configuration& base, int most) const {
  auto found = ask_heuristic(base, most + 1, true);
  if (usual_algorithm()) {
    const auto usual =
        std::ranges::find_if(found, [&](const Configuration& one) { return needs_no_trial(one); });
    if (usual != found.end()) {
      found.erase(usual);
    }
    found.insert(found.begin(), base);
  }
  return found;
}

bool LtProduct::choose(const Configuration& configuration) {
  if (!names_algorithm(configuration)) {
    const auto usual = usual_algorithm();
    return usual && choose(*usual);
  }
  const auto algorithm =
      algorithm_of(configuration, handle_, compute_type(product_), data_types(product_));
  cublasLtMatmulHeuristicResult_t result{};
  if (!algorithm || (splits_k(configuration) && !product_.may_split_k) ||
      cublasLtMatmulAlgoCheck(handle_, &operation_, &b_, &a_, &addend_, &out_, &*algorithm,
                              &result) != CUBLAS_STATUS_SUCCESS ||
      result.workspaceSize > kMostWorkspaceBytes) {
    return false;
  }
  algorithm_ = *algorithm;
  workspace_bytes_ = static_cast<std::int64_t>(result.workspaceSize);
  return true;
}

void LtProduct::run(const Pointers& pointers, std::span<const double> scalars) const {
  const bool reads_addend = product_.addend && !uses_bias_;
  const auto alpha = static_cast<float>(scalars[0]);
  const auto beta = reads_addend ? static_cast<float>(scalars[1]) : 0.0F;
  // The pointers to the bias and the scales live in the descriptor, which other threads may be
  // using.
  cublasLtMatmulDescOpaque_t operation = operation_;
  if (uses_bias_) {
    set(&operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, pointers.addend);
  }
  if (product_.scales != Product::Scales::kNone) {
    set_scales(&operation, pointers.scale_of_a, pointers.scale_of_b);
  }
  check(cublasLtMatmul(handle_, &operation, &alpha, pointers.b, &b_, pointers.a, &a_, &beta,
                       reads_addend ? pointers.addend : pointers.out, &addend_, pointers.out, &out_,
                       &algorithm_, pointers.workspace, workspace_bytes_,
                       c10::cuda::getCurrentCUDAStream(device_).stream()));
}

}  // namespace simmer::kernels
