#include "runtime/custom/second_order.h"

#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "references/core/bypass.h"
#include "references/core/operands.h"

namespace simmer::runtime {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

bool has_graph(const Tensor& tensor) { return tensor.defined() && tensor.requires_grad(); }

/// What stock needs to run a call again, apart from its tensors.
struct Replay : torch::CustomClassHolder {
  Replay(const Op& called, const Call& call)
      : op(called),
        device(call.inputs.front()->device().type()),
        has_autocast(at::autocast::is_autocast_enabled(device)),
        autocast_dtype(at::autocast::get_autocast_dtype(device)) {
    operands.attributes.assign(call.attributes.begin(), call.attributes.end());
    operands.scalars.assign(call.scalars.begin(), call.scalars.end());
  }

  Outputs stock(const variable_list& inputs) const {
    namespace autocast = at::autocast;
    const auto restore = c10::make_scope_exit([this, on = autocast::is_autocast_enabled(device),
                                               dtype = autocast::get_autocast_dtype(device)] {
      autocast::set_autocast_enabled(device, on);
      autocast::set_autocast_dtype(device, dtype);
    });
    autocast::set_autocast_enabled(device, has_autocast);
    autocast::set_autocast_dtype(device, autocast_dtype);
    Operands all = operands;
    all.inputs.assign(inputs.begin(), inputs.end());
    const Bypass bypass;
    return op.stock(all.call());
  }

  const Op& op;
  c10::DeviceType device;
  bool has_autocast;
  at::ScalarType autocast_dtype;
  Operands operands;
  std::vector<std::size_t> served;  // the places of the outputs that have a graph
};

/// Takes the outputs and then the inputs that have a graph, and returns those outputs.
struct SecondOrder : torch::autograd::Function<SecondOrder> {
  static variable_list forward(AutogradContext* context, at::TensorList tensors, const Call& call,
                               const c10::intrusive_ptr<Replay>& replay) {
    variable_list inputs;
    for (const Tensor* input : call.inputs) {
      inputs.push_back(input->defined() && input->is_inference() ? input->clone() : *input);
    }
    context->save_for_backward(std::move(inputs));
    context->saved_data["replay"] = c10::IValue::make_capsule(replay);
    context->set_materialize_grads(false);
    variable_list outputs;
    for (const Tensor& output : tensors.slice(0, replay->served.size())) {
      outputs.push_back(output.detach());  // as it is, it could not be changed in place
    }
    context->saved_data["count"] = static_cast<std::int64_t>(tensors.size());
    return outputs;
  }

  static variable_list backward(AutogradContext* context, variable_list cotangents) {
    variable_list gradients =
        c10::GradMode::is_enabled() ? by_stock(context, cotangents) : std::move(cotangents);
    gradients.resize(context->saved_data["count"].toInt() + 2);
    return gradients;
  }

  static variable_list by_stock(AutogradContext* context, const variable_list& cotangents) {
    const auto replay =
        c10::static_intrusive_pointer_cast<Replay>(context->saved_data["replay"].toCapsule());
    variable_list inputs = context->get_saved_variables();
    variable_list wanted;
    for (Tensor& input : inputs) {
      if (has_graph(input)) {
        // Through an alias, since one input may depend on another.
        wanted.push_back(input = input.view_as(input));
      }
    }
    const Outputs all = replay->stock(inputs);
    variable_list outputs;
    variable_list given;
    for (std::size_t i = 0; i < cotangents.size(); ++i) {
      if (const Tensor& output = all[replay->served[i]];
          cotangents[i].defined() && has_graph(output)) {
        outputs.push_back(output);
        given.push_back(cotangents[i]);
      }
    }
    variable_list gradients(cotangents.size());
    if (!outputs.empty()) {
      const variable_list found = torch::autograd::grad(outputs, wanted, given, true, true, true);
      gradients.insert(gradients.end(), found.begin(), found.end());
    }
    return gradients;
  }
};

}  // namespace

Outputs with_stocks_second_order(const Op& op, const Call& call, const Outputs& outputs) {
  if (!c10::GradMode::is_enabled() || std::ranges::none_of(outputs, has_graph)) {
    return outputs;
  }
  const auto replay = c10::make_intrusive<Replay>(op, call);
  variable_list tensors;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (has_graph(outputs[i])) {
      replay->served.push_back(i);
      tensors.push_back(outputs[i]);
    }
  }
  for (const Tensor* input : call.inputs) {
    if (has_graph(*input)) {
      tensors.push_back(*input);
    }
  }
  const variable_list joined = SecondOrder::apply(at::TensorList(tensors), call, replay);
  Outputs results = outputs;
  for (std::size_t i = 0; i < joined.size(); ++i) {
    results[replay->served[i]] = joined[i];
  }
  return results;
}

}  // namespace simmer::runtime
