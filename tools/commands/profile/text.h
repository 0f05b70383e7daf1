#pragma once

#include <nlohmann/json.hpp>
#include <ostream>

namespace simmer::command {

/// A job's profile, with at most `rows` rows in each table.
void print_profile(const nlohmann::ordered_json& report, std::size_t rows, std::ostream& out);

}  // namespace simmer::command
