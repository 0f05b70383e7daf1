#pragma once

#include <cstddef>
#include <string>

namespace simmer::measure {

struct BenchOptions {
  std::string op;       // an op or a family; empty for all
  std::string cases;    // a file; empty for the built-in list
  std::string timings;  // a file to write
  std::string device;
  bool list = false;
  bool json = false;
  bool all_candidates = false;
  bool compiled = false;
  bool validate = true;
  double case_ms = 30;
  std::size_t carried = 0;
};

/// `simmer bench`. Returns its exit status.
int bench(const BenchOptions& options);

}  // namespace simmer::measure
