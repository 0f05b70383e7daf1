#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <string>

#include "tuner/device/clock.h"
#include "tuner/device/processor.h"

namespace simmer::tuner {
namespace {

class Moment final : public Event {
 public:
  void place() override { us_ = now_us(); }
  void hold_stream() const override {}
  bool is_reached() const override { return true; }
  double us_since(const Event& earlier) const override {
    return us_ - dynamic_cast<const Moment&>(earlier).us_;
  }

 private:
  double us_ = 0;
};

std::string model_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (const auto colon = line.find(": ");
        line.starts_with("model name") && colon != std::string::npos) {
      return line.substr(colon + 2);
    }
  }
  return "CPU";
}

class Cpu final : public Processor {
 public:
  c10::Device device() const override { return c10::kCPU; }
  cache::Gpu identity() const override { return {model_name(), 0, threads_}; }

  double floor_us(const Work& work) const override {
    constexpr double kFlopsPerCoreUs = 80e3;
    constexpr double kBytesPerUs = 20e3;
    return 1 + std::max(work.flops / (kFlopsPerCoreUs * threads_), work.bytes / kBytesPerUs);
  }

  double host_share() const override { return 1; }
  std::unique_ptr<Event> make_event() const override { return std::make_unique<Moment>(); }

  at::Generator make_generator(std::uint64_t seed) const override {
    return at::detail::createCPUGenerator(seed);
  }

  void copy(void* to, const void* from, std::int64_t bytes) const override {
    std::memcpy(to, from, bytes);
  }

  void run_trial(Body body) override {
    at::init_num_threads();  // OpenMP's count is per thread, and stock must get the job's
    body();
  }

 private:
  int threads_ = at::get_num_threads();
};

}  // namespace

std::unique_ptr<Processor> make_cpu() { return std::make_unique<Cpu>(); }

}  // namespace simmer::tuner
