#pragma once

#include <c10/core/ScalarType.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace simmer {

/// The floating dtypes as attributes of a case, in which zero is none.
inline constexpr std::array kCodedDtypes{c10::ScalarType::Undefined, c10::kFloat, c10::kBFloat16,
                                         c10::kHalf, c10::kDouble};

/// Out of range for any other dtype.
inline std::int64_t dtype_code(c10::ScalarType dtype) {
  return std::ranges::find(kCodedDtypes, dtype) - kCodedDtypes.begin();
}

inline c10::ScalarType dtype_of_code(std::int64_t code) { return kCodedDtypes.at(code); }

}  // namespace simmer
