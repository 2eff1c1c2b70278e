// The passes through one side of an exported model. Autograd gets one block at a time, from the last to the first. So
// the gradients' all-reduce starts in a fixed order and from the rank's own thread, and a block can be computed again
// instead of kept.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "tower/exported/binding.hpp"
#include "tower/exported/fused.hpp"
#include "tower/exported/random_operators.hpp"

namespace throng::exported {

/// One micro-batch on its way through one side, with what it keeps between its two passes.
struct Pass {
  int64_t rows = 0;
  std::function<at::Tensor()> make_input;  ///< called whenever the first block runs
  Draws draws;
  std::map<int, c10::IValue> crossing;  ///< the blocks' outputs, cut off from the autograd graph that made them
  std::map<int, at::Tensor> roots;      ///< the same with that graph, if they take a gradient and it is kept
  std::map<int, at::Tensor> gradients;
  FusedCounts fused;
};

/// Embeddings and their gradient are [samples, dimensions]. The caller sets autograd's mode.
class SidePasses {
 public:
  /// All that is given by reference, but `method`, must outlive this. Unless it `trains`, only embed() may be called.
  SidePasses(const Model& model, const Side& side, const Binding& binding, const Method& method, bool trains,
             const std::function<void()>& after_block);

  bool has_trained_entry() const { return has_trained_entry_; }

  at::Tensor embed(at::Tensor input) const;
  /// It changes `statistics`, a Binding's copy. Unless it `keeps` what backward() needs, each block's memory is freed
  /// as the pass goes on. The embeddings are the same either way, bit for bit.
  at::Tensor forward(Pass& pass, const at::Tensor& statistics, bool keeps) const;
  void backward(Pass& pass, const at::Tensor& gradient, const std::function<void(int entry)>& finished) const;

 private:
  const Bound& training() const { return own_training_ ? *own_training_ : evaluation_; }
  at::Tensor embeddings_in(const c10::IValue& output, int64_t rows) const;
  /// Its trained entries, each once.
  std::set<int> entries_of(const Block& block) const;
  void run_block(const Block& block, Pass& pass, const at::Tensor& statistics) const;
  /// Takes the gradients of the block's outputs, and adds to those of its inputs and weights.
  void differentiate(const Block& block, Pass& pass) const;
  Tensors gradients_of(const Block& block, const Tensors& roots, const Tensors& leaves,
                       const Tensors& root_gradients) const;

  const Model& model_;
  const Side& side_;
  const Binding& binding_;
  Method method_;
  const std::function<void()>& after_block_;
  bool has_trained_entry_;
  Bound evaluation_;
  std::optional<Bound> own_training_;
};

}  // namespace throng::exported
