#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "tuner/history/predictor.h"

namespace simmer::costs {

/// One line of a timings file.
struct TimedCase {
  std::string group;
  Case c;
  std::string class_text;
  double floor_us = 0;
  /// Stock, the configurations on offer for the case, then those carried from other cases. The
  /// defaults and the winner on offer count as passed.
  std::vector<tuner::Result> results;
  std::size_t offered = 0;
  std::vector<std::string> refused;

  tuner::Classified classified() const { return {c, class_text}; }
  bool is_default(std::size_t index) const;
  double cost_us(std::size_t index) const;
  /// results.size() for a candidate that was not timed.
  std::size_t index_of(const tuner::Candidate& candidate) const;
  /// The fastest of the first `count` results.
  std::size_t best(std::size_t count) const;
};

using Cases = std::vector<const TimedCase*>;

enum class Clocks : std::uint8_t { kDeviceAndHost, kDevice };

/// Timings that `simmer bench` wrote, and a stand-in for the GPU that knows only its roofline.
class Timings final : public tuner::Processor {
 public:
  /// Throws std::runtime_error, naming the line, for one that does not fit this build's ops.
  Timings(const std::vector<std::string>& paths, Clocks clocks);

  /// By op family, in the order of the files.
  std::map<std::string, Cases> families() const;
  std::shared_ptr<const model::Prior> fit(const Cases& cases) const;

  c10::Device device() const override { return c10::kCUDA; }
  cache::Gpu identity() const override { return {"recorded"}; }
  double floor_us(const Work& work) const override;
  double host_share() const override { return 0; }
  std::unique_ptr<tuner::Event> make_event() const override { refuse(); }
  at::Generator make_generator(std::uint64_t /*seed*/) const override { refuse(); }
  void copy(void* /*to*/, const void* /*from*/, std::int64_t /*bytes*/) const override { refuse(); }

 private:
  [[noreturn]] static void refuse();

  std::vector<TimedCase> cases_;
  std::map<std::tuple<double, double, bool>, double> floors_us_;
};

}  // namespace simmer::costs
