#include "runtime/profile/profile.h"

#include <torch/csrc/profiler/orchestration/observer.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "cache/control/profile_folder.h"
#include "references/core/bypass.h"
#include "runtime/fusion/fusion.h"
#include "runtime/profile/report.h"
#include "runtime/steps/watcher.h"
#include "tuner/stats/log.h"

namespace simmer::profile {
namespace {

namespace files = cache::profile_folder;
using steps::Sign;

constexpr std::array kSignNames{"sequence", "backward", "optimizer"};

/// How far a process has come, by the order in which they matter to the user.
enum class Stage : std::uint8_t { kNoSteps, kWarmingUp, kMeasuring, kDisplaced, kFailed };

/// Takes one process through its warm-up, some steps that are only timed, one in which the
/// callbacks take hold, and some that are recorded.
class Session {
 public:
  Session(const nlohmann::json& task, runtime::Instance simmer)
      : folder_(task.at("folder").get<std::string>()),
        steps_(task.at("steps")),
        warmup_ms_(task.at("warmup_seconds").get<double>() * 1e3),
        simmer_(simmer) {
    reach(Stage::kNoSteps,
          "the job showed no steps: too few of an optimizer, of backward passes, or of a sequence "
          "of ops that repeats for two seconds");
  }

  /// Returns whether there is more to do.
  bool on(steps::Boundary boundary) try {
    if (boundary.steps == 0) {
      end_attempt();
      first_step_ms_ = now_ms();
      idle_steps_ = 0;
    }
    if (boundary.sign == Sign::kSequence && has_left_sequences_) {
      return true;
    }
    return measured_ >= 0 ? measure(boundary) : !is_warm(boundary) || begin_attempt(boundary.sign);
  } catch (const std::exception& error) {
    reach(Stage::kFailed, "profiling failed: " + log::summary(error));
    end_attempt();
    return false;
  }

 private:
  static double now_ms() {
    using namespace std::chrono;
    return duration<double, std::milli>(steady_clock::now().time_since_epoch()).count();
  }

  static bool is_profiled_by_job() {
    return runtime::torch_profiles().open > 0 || torch::profiler::impl::profilerEnabled();
  }

  static const char* file_for(Sign sign) {
    return sign == Sign::kSequence ? files::kSequenceReport : files::kTrainingReport;
  }

  bool is_warm(steps::Boundary boundary) {
    // The tuner also rests for a moment between two cases.
    constexpr int kFewestSteps = 3;
    // The layers of a model repeat too, and so do the loops that initialise them.
    constexpr double kShortestSequenceMs = 2000;
    const double ms = now_ms() - first_step_ms_;
    idle_steps_ = simmer_.tuner.is_idle() ? idle_steps_ + 1 : 0;
    if (boundary.steps < kFewestSteps ||
        (boundary.sign == Sign::kSequence && ms < kShortestSequenceMs)) {
      return false;
    }
    reach(Stage::kWarmingUp,
          "the job ended while Simmer was tuning; run it again, which resumes the tuning, or "
          "lower --warmup");
    if (is_profiled_by_job()) {
      note_displaced();
      return false;
    }
    return idle_steps_ >= kFewestSteps || ms >= warmup_ms_;
  }

  /// False if nothing is left for this process to profile.
  bool begin_attempt(Sign sign) {
    // The first rank to get here makes the report.
    if (claim_ != file_for(sign)) {
      std::error_code gone;
      if (!create_directory(folder_ / fmt::format("{}.claim", file_for(sign)), gone)) {
        has_left_sequences_ = true;
        return sign == Sign::kSequence;
      }
      claim_ = file_for(sign);
    }
    const bool may_use_gpu = simmer_.options.serve_cuda && runtime::machine_has_gpu();
    card_ = (may_use_gpu ? gpu_in_use() : std::nullopt).value_or(Card());
    reach(Stage::kMeasuring,
          fmt::format("the job ended before its profile, which takes {} steps after the warm-up; "
                      "lower --steps or --warmup",
                      (2 * steps_) + 1));
    simmer_.tuner.pause();
    measured_ = 0;
    if (!drain()) {
      end_attempt();
    }
    began_ms_ = now_ms();
    return true;
  }

  bool measure(steps::Boundary boundary) {
    const int step = ++measured_;
    if (step != steps_ && step != steps_ + 1 && step != (2 * steps_) + 1) {
      return true;
    }
    if (step <= steps_ + 1 && is_profiled_by_job()) {
      note_displaced();
      end_attempt();
      return true;
    }
    if (!drain()) {
      end_attempt();
    } else if (step == steps_) {
      step_ms_ = (now_ms() - began_ms_) / steps_;
      recording::prepare(card_.device);
    } else if (step == steps_ + 1) {
      recording::start();
      began_ms_ = now_ms();
    } else if (report(boundary.sign)) {
      has_left_sequences_ = true;
      return boundary.sign == Sign::kSequence;
    }
    return true;
  }

  bool report(Sign sign) {
    const double recorded_ms = (now_ms() - began_ms_) / steps_;
    const std::optional<Recording> recording = recording::finish();
    if (!recording) {
      note_displaced();
    } else if (recording->busy_us == 0) {
      throw std::runtime_error("torch's profiler saw no work on " + card_.name +
                               "; is another profiler, such as nsys, attached?");
    } else {
      // The profiler slows the host, so the time of a step is that of the steps before it.
      const double busy_ms = recording->busy_us / steps_ / 1e3;
      const auto peak = [](double rate) { return rate > 0 ? rate : kNotANumber; };
      const Bypass bypass;
      const nlohmann::ordered_json document{
          {"device", card_.name},
          {"peak_gb_per_s", peak(card_.bytes_per_us / 1e3)},
          {"peak_fp32_tflop_per_s", peak(card_.fp32_flops_per_us / 1e6)},
          {"peak_bf16_tflop_per_s", peak(card_.tensor_flops_per_us / 1e6)},
          {"ranks", simmer_.options.tuner.ranks},
          {"step_sign", kSignNames.at(static_cast<std::size_t>(sign))},
          {"steps", steps_},
          {"tuning_finished", idle_steps_ > 0},
          {"why_not_fused", card_.device.is_cuda() ? fusion::obstacle() : ""},
          {"step_ms", step_ms_},
          {"busy_ms", busy_ms},
          {"waiting_ms", std::max(0.0, std::min(step_ms_, recorded_ms) - busy_ms)},
          {"ops", ops_of(*recording, steps_, card_, simmer_)}};
      write(file_for(sign),
            document.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
    }
    end_attempt();
    return recording.has_value();
  }

  void end_attempt() {
    if (std::exchange(measured_, -1) >= 0) {
      simmer_.tuner.resume();
      recording::finish();
    }
  }

  bool drain() const { return card_.device.is_cpu() || drain_gpu(card_.device); }

  void note_displaced() {
    reach(Stage::kDisplaced,
          "the job runs torch's profiler itself, and a process can have only one profile at a "
          "time; switch the job's off");
  }

  void reach(Stage stage, const std::string& excuse) {
    if (std::exchange(stage_, stage) != stage) {
      write(fmt::format("{}{}", static_cast<int>(stage), files::kExcuse), excuse);
    }
  }

  /// The command may be gone, and its folder with it, which is no trouble for the job.
  void write(const std::string& name, const std::string& text) const {
    const std::filesystem::path draft = folder_ / std::to_string(getpid());
    std::error_code ignored;
    if (std::ofstream(draft) << text << std::flush) {
      rename(draft, folder_ / name, ignored);
    }
  }

  const std::filesystem::path folder_;
  const int steps_;
  const double warmup_ms_;
  const runtime::Instance simmer_;

  std::optional<Stage> stage_;
  double first_step_ms_ = 0;
  int idle_steps_ = 0;
  std::string claim_;
  bool has_left_sequences_ = false;

  Card card_;
  int measured_ = -1;  // the steps of the attempt, during which the tuner is paused
  double began_ms_ = 0;
  double step_ms_ = 0;
};

}  // namespace

void start_if_asked() {
  const char* const task = std::getenv(files::kVariable);
  const std::optional<runtime::Instance> simmer = runtime::active_instance();
  if (task == nullptr || !simmer) {
    return;
  }
  try {
    simmer->tuner.meter().pause();  // a sample would only put the profile off
    const auto session = std::make_shared<Session>(nlohmann::json::parse(task), *simmer);
    steps::watch([session](steps::Boundary boundary) { return session->on(boundary); });
  } catch (const nlohmann::json::exception&) {
    log::warn(std::string(files::kVariable) + " is for `simmer profile` to set; unset it");
  }
}

void stop() { recording::abandon(); }

}  // namespace simmer::profile
