#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "cache/record.h"

namespace simmer::cache {

inline constexpr std::size_t kMaxNesting = 8;
inline constexpr std::size_t kMaxFindings = 1024;
inline constexpr std::size_t kMaxItems = 32 * kMaxFindings;  // keys and values
inline constexpr std::size_t kMaxReasonBytes = 500;

/// Text that is not a sound record. what() completes the sentence "It is damaged: ...".
class DamagedRecord : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// One line of JSON. Reasons lose their paths and are cut, and a figure that is negative or not
/// finite is left out, so that a bad reading cannot take the record's verdicts with it.
std::string record_to_json(Record record);

/// Throws DamagedRecord. Unknown fields are ignored.
Record record_from_json(std::string_view text);

/// To five digits. The other twelve are noise, and would be a fifth of the record's bytes.
void round_readings(Record& record);

}  // namespace simmer::cache
