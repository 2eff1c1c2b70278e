#include "tower/exported/random_operators.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>

#include <cmath>
#include <map>

#include "device/aten.hpp"
#include "kernels/network/activations.hpp"
#include "tower/exported/program.hpp"

namespace throng::exported {
namespace {

using kernels::Distribution;
using Results = std::vector<c10::IValue>;

/// An operator's arguments by name, and its random numbers.
class Call {
 public:
  Call(const Operator& called, const Draws& draws, const Results& stack)
      : called_(called), draws_(draws), stack_(stack) {}

  /// None if this overload has no such parameter.
  c10::IValue operator[](const char* parameter) const {
    const std::optional<int> index = called_.handle->schema().argumentIndexWithName(parameter);
    return index ? stack_[*index] : c10::IValue();
  }
  at::Tensor first() const { return stack_.front().toTensor(); }

  /// In fp32. Micro-batches take consecutive parts of one table, so that where the first dimension is the batch, a
  /// sample's numbers depend on its place in the global batch alone.
  at::Tensor draw(Distribution distribution, at::IntArrayRef sizes) const {
    at::Tensor numbers = at::empty(sizes, tensor_options(draws_.space, DType::kFloat32));
    if (numbers.numel() == 0 || draws_.is_rehearsal) return numbers.zero_();
    kernels::draw(distribution, draws_.random, draws_.micro * numbers.numel(), as_buffer(numbers.view(-1)));
    return numbers;
  }
  at::Tensor uniform(at::IntArrayRef sizes) const { return draw(Distribution::kUniform, sizes); }

  /// Of the `size` argument, or else of the first tensor.
  std::vector<int64_t> sizes() const {
    if (!(*this)["size"].isNone()) return (*this)["size"].toIntVector();
    return stack_[stack_.front().isTensor() ? 0 : 1].toTensor().sizes().vec();
  }

  /// `values` in the type that the operator gives, and in its first argument if it works in place.
  Results give(const at::Tensor& values, at::ScalarType usual = at::kFloat) const {
    if (called_.is_in_place) return {first().copy_(values)};
    if (!(*this)["dtype"].isNone()) return {values.to((*this)["dtype"].toScalarType())};
    return {values.to(stack_.front().isTensor() ? first().scalar_type() : usual)};
  }

 private:
  const Operator& called_;
  const Draws& draws_;
  const Results& stack_;
};

double gain_of(double rate) { return rate < 1 ? 1 / (1 - rate) : 0; }

at::Tensor dropped(const at::Tensor& input, const at::Tensor& is_kept, double rate) {
  return input.mul(is_kept).mul_(gain_of(rate));
}

/// `sizes` are the mask's.
Results dropout(const Call& call, at::IntArrayRef sizes, bool is_in_place) {
  const double rate = call["p"].toDouble();
  const at::Tensor is_kept = call.uniform(sizes).ge(rate);
  return {is_in_place ? call.first().mul_(is_kept).mul_(gain_of(rate)) : dropped(call.first(), is_kept, rate), is_kept};
}

std::vector<int64_t> one_for_each_channel(const at::Tensor& input) {
  std::vector<int64_t> sizes = input.sizes().vec();
  for (size_t axis = 2; axis < sizes.size(); ++axis) sizes[axis] = 1;
  return sizes;
}

Results bernoulli(const Call& call) {
  const at::Tensor numbers = call.uniform(call.first().sizes());
  const c10::IValue chance = call["p"].isNone() ? c10::IValue(call.first()) : call["p"];
  return call.give(chance.isTensor() ? numbers.lt(chance.toTensor()) : numbers.lt(chance.toDouble()));
}

Results uniform(const Call& call) {
  const double low = call["from"].toDouble();
  return call.give(call.uniform(call.sizes()).mul_(call["to"].toDouble() - low).add_(low));
}

/// The mean and the deviation are each a number or a tensor. As in PyTorch, they get no gradient.
Results normal(const Call& call) {
  at::Tensor numbers = call.draw(Distribution::kNormal, call.sizes());
  numbers = call["std"].isTensor() ? numbers.mul(call["std"].toTensor().detach()) : numbers.mul(call["std"].toDouble());
  return call.give(call["mean"].isTensor() ? numbers.add(call["mean"].toTensor().detach())
                                           : numbers.add(call["mean"].toDouble()));
}

Results random_integers(const Call& call) {
  const int64_t low = call["low"].isNone() ? 0 : call["low"].toInt();
  const double count = static_cast<double>(call["high"].toInt()) - static_cast<double>(low);
  TORCH_CHECK(count >= 1 && count <= 0x1p16, "Throng draws integers from ranges of 1 to 65,536");
  return call.give(call.uniform(call.sizes()).to(at::kDouble).mul_(count).floor_().add_(low), at::kLong);
}

/// The fused kernels draw from LibTorch's generator, so this is attention written out.
Results attention(const Call& call) {
  const at::Tensor query = call["query"].toTensor();
  const auto for_each_head = [&](const at::Tensor& shared) {
    const bool is_grouped = call["enable_gqa"].toBool() && shared.size(-3) > 0;
    return is_grouped ? shared.repeat_interleave(query.size(-3) / shared.size(-3), -3) : shared;
  };
  const double scale = call["scale"].isNone() ? 1 / std::sqrt(query.size(-1)) : call["scale"].toDouble();
  at::Tensor scores = query.mul(scale).matmul(for_each_head(call["key"].toTensor()).transpose(-2, -1)).to(at::kFloat);
  at::Tensor mask = call["attn_mask"].toOptional<at::Tensor>().value_or(at::Tensor());
  if (call["is_causal"].toBool())
    mask = at::ones({scores.size(-2), scores.size(-1)}, query.options().dtype(at::kBool)).tril();
  if (mask.defined()) scores = mask.scalar_type() == at::kBool ? at::where(mask, scores, -INFINITY) : scores.add(mask);
  at::Tensor weights;
  if (mask.defined()) {  // a query that may see nothing gives zeros
    const at::Tensor is_blind = scores.eq(-INFINITY).all(-1, /*keepdim=*/true);
    weights = scores.masked_fill(is_blind, 0).softmax(-1).masked_fill(is_blind, 0);
  } else {
    weights = scores.softmax(-1);
  }
  const double rate = call["dropout_p"].toDouble();
  weights = dropped(weights.to(query.scalar_type()), call.uniform(weights.sizes()).ge(rate), rate);
  return {weights.matmul(for_each_head(call["value"].toTensor()))};
}

using Maker = Results (*)(const Call& call, bool is_in_place);

const std::map<std::string, Maker>& makers() {
  constexpr Maker kDropout = [](const Call& call, bool in_place) { return dropout(call, call.sizes(), in_place); };
  constexpr Maker kUniform = [](const Call& call, bool) { return call.give(call.uniform(call.sizes())); };
  constexpr Maker kNormal = [](const Call& call, bool) {
    return call.give(call.draw(Distribution::kNormal, call.sizes()));
  };
  static const std::map<std::string, Maker> all{
      {"dropout", kDropout},
      {"native_dropout", kDropout},
      {"feature_dropout",
       [](const Call& call, bool in_place) { return dropout(call, one_for_each_channel(call.first()), in_place); }},
      {"bernoulli", [](const Call& call, bool) { return bernoulli(call); }},
      {"rand", kUniform},
      {"rand_like", kUniform},
      {"randn", kNormal},
      {"randn_like", kNormal},
      {"uniform", [](const Call& call, bool) { return uniform(call); }},
      {"normal", [](const Call& call, bool) { return normal(call); }},
      {"randint", [](const Call& call, bool) { return random_integers(call); }},
      {"randperm",
       [](const Call& call, bool) { return call.give(call.uniform(call["n"].toInt()).argsort(), at::kLong); }},
      {"scaled_dot_product_attention", [](const Call& call, bool) { return attention(call); }},
  };
  return all;
}

}  // namespace

bool is_random_operator(const std::string& name) { return makers().contains(name); }

void call_random_operator(const Operator& called, const Draws& draws, std::vector<c10::IValue>& stack) {
  stack = makers().at(called.name)(Call(called, draws, stack), called.is_in_place);
}

}  // namespace throng::exported
