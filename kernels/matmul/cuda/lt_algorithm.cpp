#include "kernels/matmul/cuda/lt_algorithm.h"

#include <array>
#include <cstdint>
#include <utility>

namespace simmer::kernels {
namespace {

struct Attribute {
  const char* name;
  cublasLtMatmulAlgoConfigAttributes_t id;
  std::size_t bytes;
  std::int32_t usual;  // left out of the text
};

constexpr Attribute kId{"algo", CUBLASLT_ALGO_CONFIG_ID, 4, -1};
constexpr Attribute kSplits{"splits", CUBLASLT_ALGO_CONFIG_SPLITK_NUM, 4, 1};
constexpr Attribute kReduction{"reduction", CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, 4, 0};
constexpr std::array kTunable{Attribute{"tile", CUBLASLT_ALGO_CONFIG_TILE_ID, 4, 0},
                              Attribute{"stages", CUBLASLT_ALGO_CONFIG_STAGES_ID, 4, 0},
                              kSplits,
                              kReduction,
                              Attribute{"swizzle", CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, 4, 0},
                              Attribute{"option", CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, 4, 0},
                              Attribute{"inner", CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, 2, 0},
                              Attribute{"cluster", CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, 2, 0}};

// Every CUDA host is little-endian, so a 16-bit attribute is the first half of an int32.
std::int32_t read(const Configuration& configuration, const Attribute& attribute) {
  return static_cast<std::int32_t>(configuration.get(attribute.name, attribute.usual));
}

}  // namespace

bool names_algorithm(const Configuration& configuration) {
  return read(configuration, kId) != kId.usual;
}

bool splits_k(const Configuration& configuration) {
  const std::int32_t splits = read(configuration, kSplits);
  return splits != 0 && splits != 1;
}

Configuration with_algorithm(Configuration base, const cublasLtMatmulAlgo_t& algorithm) {
  const auto add = [&](const Attribute& attribute) {
    std::int32_t value = 0;
    std::size_t written = 0;
    if (cublasLtMatmulAlgoConfigGetAttribute(&algorithm, attribute.id, &value, attribute.bytes,
                                             &written) == CUBLAS_STATUS_SUCCESS &&
        value != attribute.usual) {
      base.add(attribute.name, value);
    }
  };
  add(kId);
  for (const Attribute& attribute : kTunable) {
    add(attribute);
  }
  return base;
}

std::optional<cublasLtMatmulAlgo_t> algorithm_of(const Configuration& configuration,
                                                 cublasLtHandle_t handle,
                                                 cublasComputeType_t compute,
                                                 const LtTypes& types) {
  cublasLtMatmulAlgo_t algorithm{};
  if ((read(configuration, kReduction) & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) != 0 ||
      cublasLtMatmulAlgoInit(handle, compute, CUDA_R_32F, types.a, types.b, types.out, types.out,
                             read(configuration, kId), &algorithm) != CUBLAS_STATUS_SUCCESS) {
    return std::nullopt;
  }
  for (const Attribute& attribute : kTunable) {
    const std::int32_t value = read(configuration, attribute);
    if (cublasLtMatmulAlgoConfigSetAttribute(&algorithm, attribute.id, &value, attribute.bytes) !=
            CUBLAS_STATUS_SUCCESS &&
        value != attribute.usual) {
      return std::nullopt;
    }
  }
  return algorithm;
}

}  // namespace simmer::kernels
