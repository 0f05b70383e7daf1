#pragma once

#include <string>
#include <string_view>

/// Each throws if the reader misbehaves on its input.
namespace simmer::cache {

/// Returns the number of records.
std::size_t check_as_file(std::string_view bytes);
/// Returns whether it is a sound record.
bool check_as_record(const std::string& json);

}  // namespace simmer::cache
