#include "runtime/serve/ranks.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <limits>
#include <string_view>

#include "runtime/callbacks.h"
#include "runtime/instance.h"
#include "runtime/serve/autograd_state.h"

namespace simmer::runtime {
namespace {

using torch::autograd::Node;
using Kind = Ranks::Collective::Kind;
using OwnNodes = NodeHistory<bool>;

/// From a model's output to its loss: views, casts, shifts and the like.
constexpr int kMostNodesToLoss = 16;

// What the job's collectives have shown.
std::atomic<bool> averages_over_all = false;
std::atomic<bool> exchanges_activations = false;
std::atomic<int> all_reduce_ranks = 1;
std::atomic<int> reduce_scatter_ranks = 1;
/// Each ends all forward passes, those that an exception has left open too.
std::atomic<std::uint64_t> gradient_reductions = 0;

bool accumulates_gradient(const Node& node) {
  return node.sequence_nr() == std::numeric_limits<std::uint64_t>::max();
}

/// One thread's way through the passes of DDP and FSDP.
class Passes {
 public:
  static Passes& of_this_thread() {
    thread_local Passes passes;
    return passes;
  }

  void begin_forward() {
    if (!is_current() || depth_ == 0) {
      depth_ = 0;
      reductions_at_start_ = gradient_reductions;
      // Without gradients it may be an evaluation that all ranks run on the same data.
      trains_ = c10::GradMode::is_enabled();
      is_own_ = trains_ && has_trained_ && averages_over_all && !exchanges_activations;
      has_trained_ = has_trained_ || trains_;
      mark(is_own_, at::sequence_number::peek());
    }
    ++depth_;
  }

  void end_forward() {
    if (depth_ == 1) {
      mark(false, at::sequence_number::peek());
    }
    depth_ = std::max(depth_ - 1, 0);
  }

  /// FSDP2 marks only the modules that hold parameters. One that is checkpointed from outside must
  /// not change the answer within that region.
  void begin_root() { hooks_at_root_ = hooks_depth(); }
  bool is_at_root_level() const { return hooks_depth() == hooks_at_root_; }

  void set_reducing(bool is_reducing) { is_reducing_ = is_reducing; }
  bool is_reducing(const Node* node) const {
    return is_reducing_ || (node != nullptr && accumulates_gradient(*node));
  }

  /// What follows an exchange of more than a flat buffer may be the same on all ranks.
  void note_exchange(bool has_graph) {
    if (!is_current() || !trains_) {
      return;  // between steps, jobs gather their weights and their metrics
    }
    if (depth_ > 0 || has_graph || may_be_checkpointed()) {
      exchanges_activations = true;
    }
    if (depth_ == 0 || !may_be_checkpointed()) {
      is_own_ = false;
      mark(false, at::sequence_number::peek());
    }
  }

  bool owns(const Call& call) {
    if (const auto node = torch::autograd::get_current_node()) {
      const bool is_own = !is_reducing(node.get()) && owns(*node);
      if (is_recomputing()) {
        mark(is_own, last_node());  // a recomputation makes nodes of its own
      }
      return is_own;
    }
    const bool is_open = is_own_ && is_current() && !is_reducing_;
    if (is_open && depth_ > 0) {
      return true;
    }
    mark(false, last_node());
    return is_open && c10::GradMode::is_enabled() && hooks_depth() == 0 && takes_own_output(call);
  }

 private:
  Passes() {
    const ForkGuard guard;
    ThreadDirectory<OwnNodes>::instance().add(thread_, nodes_);
  }

  static std::uint64_t last_node() {
    return std::max<std::uint64_t>(at::sequence_number::peek(), 1) - 1;
  }

  bool is_current() const { return reductions_at_start_ == gradient_reductions; }

  void mark(bool is_own, std::uint64_t first_node) {
    if (std::exchange(makes_own_nodes_, is_own) != is_own) {
      nodes_->note(first_node, is_own);
    }
  }

  bool owns(const Node& node) {
    if (node.thread_id() != origin_thread_) {
      origin_ = ThreadDirectory<OwnNodes>::instance().find(node.thread_id());
      origin_thread_ = origin_ ? node.thread_id() : 0;
    }
    return origin_ && !accumulates_gradient(node) && origin_->at(node.sequence_nr());
  }

  /// The loss mostly stands outside the wrapper.
  bool takes_own_output(const Call& call) {
    const at::Tensor& input = *call.inputs.front();
    const Node* node = input.defined() ? input.grad_fn().get() : nullptr;
    for (int step = 0; node != nullptr && step < kMostNodesToLoss; ++step) {
      if (owns(*node)) {
        return true;
      }
      node = node->num_outputs() > 0 ? node->next_edge(0).function.get() : nullptr;
    }
    return false;
  }

  const std::uint64_t thread_ = at::RecordFunction::currentThreadId();
  const std::shared_ptr<OwnNodes> nodes_ = std::make_shared<OwnNodes>(false);
  bool makes_own_nodes_ = false;
  /// A thread's very first pass may have begun unwatched, and its exchanges have gone unnoticed.
  bool has_trained_ = false;

  // The latest forward pass.
  int depth_ = 0;
  bool trains_ = false;
  bool is_own_ = false;
  std::uint64_t reductions_at_start_ = std::numeric_limits<std::uint64_t>::max();
  std::size_t hooks_at_root_ = 0;

  bool is_reducing_ = false;
  std::shared_ptr<OwnNodes> origin_;
  std::uint64_t origin_thread_ = 0;
};

/// The wrappers name their phases for the profiler. One that a later torch renames costs speed
/// only.
void note_phase(std::string_view name, bool begins) {
  if (!Ranks::are_several() ||
      (!name.starts_with("FSDP::") && !name.ends_with("DataParallel.forward"))) {
    return;
  }
  if (is_forked_child()) {
    return;  // it may have inherited any lock
  }
  Passes& passes = Passes::of_this_thread();
  if (name.starts_with("FSDP::post_backward_reduce")) {
    passes.set_reducing(begins);
  } else if (torch::autograd::get_current_node() != nullptr) {
    return;  // a recomputation follows its first run
  } else if (name == "DistributedDataParallel.forward" ||
             name == "FullyShardedDataParallel.forward") {
    begins ? passes.begin_forward() : passes.end_forward();
  } else if (begins && name == "FSDP::root_pre_forward") {
    passes.begin_root();
  } else if (begins && passes.is_at_root_level() && name.starts_with("FSDP::pre_forward")) {
    passes.begin_forward();
  } else if (begins && passes.is_at_root_level() && name.starts_with("FSDP::post_forward")) {
    passes.end_forward();
  }
}

}  // namespace

void Ranks::watch_phases() {
  const auto on_start = [](const at::RecordFunction& phase) {
    note_phase(phase.name(), true);
    return std::unique_ptr<at::ObserverContext>();
  };
  const auto on_end = [](const at::RecordFunction& phase, at::ObserverContext* /*context*/) {
    note_phase(phase.name(), false);
  };
  watch_ranges(at::RecordFunctionCallback(on_start, on_end));
}

void Ranks::note_group(int count) {
  if (count <= 1) {
    return;
  }
  for (int known = count_; known < count && !count_.compare_exchange_weak(known, count);) {
  }
  averages_over_all = false;  // the next model may be laid out in another way
}

void Ranks::note_collective(const Collective& collective) {
  if (collective.ranks > count_) {
    note_group(collective.ranks);
  }
  if (collective.ranks <= 1) {
    return;
  }
  Passes& passes = Passes::of_this_thread();
  const auto node = torch::autograd::get_current_node();
  if (passes.is_reducing(node.get())) {
    if (collective.kind != Kind::kOther) {
      ++gradient_reductions;
      (collective.kind == Kind::kAllReduce ? all_reduce_ranks : reduce_scatter_ranks) =
          collective.ranks;
      // Hybrid sharding scatters within a group, and then reduces across the groups.
      if (collective.ranks == count_ || all_reduce_ranks * reduce_scatter_ranks == count_) {
        averages_over_all = true;
      }
    }
  } else if (!collective.is_flat || collective.has_graph) {
    if (node) {
      exchanges_activations = true;
    } else {
      passes.note_exchange(collective.has_graph);
    }
  }
}

bool Ranks::may_share(const Call& call) { return !Passes::of_this_thread().owns(call); }

}  // namespace simmer::runtime
