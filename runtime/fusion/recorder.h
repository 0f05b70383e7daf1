#pragma once

#include <c10/util/FunctionRef.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/fusion/chain_tree.h"
#include "runtime/fusion/device.h"
#include "runtime/fusion/overtaker.h"
#include "runtime/fusion/run.h"
#include "runtime/fusion/sampler.h"
#include "tuner/tuner.h"

namespace simmer::fusion {

/// Follows the job's elementwise ops and anchors. Where they begin a chain that has a plan, it
/// holds their launches back, and makes one for all of them before anything else reaches the
/// device. Other ops launch at once, and teach it which chains the job has.
///
/// Thread-safe. Its lock is taken inside the driver's calls, and so under the allocator's lock. It
/// is therefore never held while memory is allocated or freed on the device, or the tuner is
/// called.
class Recorder final : public chain::Host {
 public:
  /// `on_hold` runs when a run's first op has been held. The caller must then see to on_tick().
  Recorder(Device& device, tuner::Tuner& tuner, std::function<void()> on_hold);

  /// Whether this thread's op calls are parts of one that the recorder is serving.
  static bool is_serving();

  /// Holds the call or passes it on. `call` is null if it cannot be described.
  void serve(std::span<const Callee> callees, chain::Invocation* call, c10::DispatchKey backend,
             c10::function_ref<void()> pass_on);

  bool wants(const chain::Anchor& anchor) const override;
  Outputs serve(const std::shared_ptr<const chain::Anchor>& anchor, const Call& call,
                Memory& memory, Keep keep) override;

  /// Before each call of the driver. Returns the error of a held launch that failed, or 0.
  int on_driver_call() noexcept;
  /// Launches what is held if no op has come since the last tick and the device has nothing to do.
  /// False if nothing has been held since then.
  bool on_tick() noexcept;
  /// Launches what is held, and holds nothing from then on.
  void stop() noexcept;

  std::vector<std::shared_ptr<tuner::CaseState>> states();

 private:
  using Chain = ChainTree::Chain;

  struct ThreadState {
    bool has_lock;
    bool has_called_driver;
    bool is_overtaking;
    const void* last_cast;  // the result of the last cast to overtake its run
  };

  /// The driver's calls under it are the recorder's own.
  class Lock {
   public:
    explicit Lock(Recorder& recorder) : lock_(recorder.mutex_) { this_thread_.has_lock = true; }
    ~Lock() { this_thread_.has_lock = false; }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;

   private:
    std::scoped_lock<std::mutex> lock_;
  };

  /// Each op reports those before it, so only a thread that is slow to report lets them pile up.
  static constexpr std::size_t kMostEndings = 64;

  /// A run that has ended, for the tuner to hear of.
  struct Ending {
    Chain* chain;   // null if it was only the beginning of one
    Chain* server;  // whose plan launched its first ops, if any
    int held;
    std::int64_t elements;
  };

  /// What became of an attempt to hold an op.
  enum class Attempt : std::uint8_t { kHeld, kClashed, kRefused };

  void begin_op();
  bool has_own_run() const { return run_thread_.load(std::memory_order_relaxed) == &this_thread_; }
  bool may_begin_a_chain(const chain::Function& function) const;
  bool may_hold(const Instruction& instruction);
  bool hold(Instruction& instruction, chain::Invocation& call, chain::Stream stream);
  bool allocate(const Instruction& instruction, chain::Invocation& call);
  /// Repeats `attempt` with other results while they clash, and last with `may_clash` false.
  Attempt avoiding_clashes(chain::Invocation& call,
                           c10::function_ref<Attempt(bool may_clash)> attempt);
  Attempt try_to_hold(Instruction& instruction, chain::Stream stream, bool may_clash);
  bool overtake(const Overtaker& overtaker, chain::Invocation& call,
                c10::function_ref<void()> pass_on);
  std::optional<Draw> draw_of(const Instruction& instruction, chain::Stream stream) const;
  /// Has `launch` make the op's launches, and learns from it if it can.
  void observe(Instruction& instruction, chain::Stream stream, c10::function_ref<void()> launch);
  void end_own_run();

  // In reports.cpp.
  void report_endings();
  void report(const Ending& ending);
  void admit(Chain& chain);
  void update_plan(Chain& chain);

  // With the lock held.
  Run::Fit continue_or_begin(Instruction& instruction, chain::Stream stream, bool may_clash);
  void launch_held() noexcept;
  void end_run() noexcept;

  static inline thread_local ThreadState this_thread_{};

  Device& device_;
  tuner::Tuner& tuner_;
  const std::function<void()> on_hold_;

  std::mutex mutex_;
  ChainTree tree_;
  Run run_;
  // Of the run.
  c10::Device run_device_ = c10::kCPU;
  chain::Stream stream_;
  ChainTree::Branch* branch_ = nullptr;  // null once it has left a full tree
  Chain* server_ = nullptr;
  const chain::ChainPlan* plan_ = nullptr;  // while all its ops are held
  int held_ = 0;

  std::vector<Ending> endings_;
  std::uint64_t holds_ = 0;
  std::uint64_t holds_at_tick_ = 0;
  int error_ = 0;
  bool is_stopped_ = false;

  // What can be seen without the lock.
  Sampler sampler_;
  const chain::Function* const functions_ = chain::functions().data();
  /// For each function, whether a chain that begins with it has ever had a plan.
  std::vector<std::atomic<bool>> begins_a_chain_ =
      std::vector<std::atomic<bool>>(chain::functions().size());
  std::atomic<const void*> run_thread_ = nullptr;
  std::atomic<bool> has_debt_ = false;  // a launch is held, or its error has not been told
  std::atomic<bool> has_endings_ = false;

  /// One thread at a time reports, so it alone writes the chains' states and these counts.
  std::mutex report_mutex_;
  std::vector<Ending> reported_;
  const std::shared_ptr<tuner::CallCounts<tuner::Counter>> counts_;
};

}  // namespace simmer::fusion
