// An exported model without its weights' values: its one or two sides, their modes, and its state dict as Throng's
// entries.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/pt2/description.hpp"
#include "optim/entry.hpp"
#include "tower/exported/program.hpp"

namespace throng::exported {

/// The graphs that embed images, or those that embed captions.
struct Side {
  /// A file with one graph has it for both modes.
  const Program& training() const { return own_training ? *own_training : evaluation; }
  Program& training() { return own_training ? *own_training : evaluation; }
  /// The sizes that both modes take.
  std::vector<pt2::Dimension> input_shape() const;

  Program evaluation;
  std::optional<Program> own_training;
  int64_t first_order = 0;  ///< the Entry::order_of_use of its first node. The text side follows the image side
};

/// What a run trains besides the image side. The rest of a two-tower model is frozen, and so carried along.
struct Trained {
  bool text_side = false;  ///< and the scale of the logits
  bool bias = false;
};

class Model {
 public:
  /// `what` names the file in messages. With `keeps_strides`, convolutions do not run channels-last.
  Model(std::string definition, const std::string& what, bool keeps_strides, Trained trained = {});
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  /// backbone.freeze_norm_stats, as frozen_norms.hpp describes it. The statistics stay entries, and are locked.
  void freeze_norm_stats();

  bool has_both_modes() const { return image.own_training.has_value(); }
  /// What makes an evaluation mode unfit for embedding; empty if nothing does.
  std::string sign_of_training() const;
  /// Whether a backward pass through `side` has any entry to reach.
  bool has_trained_entry(const Side& side) const;

  /// [batch, 3, height, width]: the sizes that both modes take. The text side takes such batches too.
  std::vector<pt2::Dimension> input_shape() const;
  /// A guard of the export that such a batch breaks, or nothing. throng-import has tried its own files at other
  /// batches.
  std::string broken_guard(int64_t images, ImageSize size) const;
  int64_t dimensions() const;

  const std::string definition;
  const pt2::Archive archive;
  const std::optional<pt2::Description> description;
  const Trained trained;

  Side image;
  std::optional<Side> text;
  int log_scale = kNone;  ///< as in TextSide
  int bias = kNone;

  bool is_channels_last = false;
  std::vector<Entry> entries;
  /// By name in the state dict; tied weights have one entry. Buffers that training does not change have none: they
  /// stay in the definition.
  std::map<std::string, int> entry_of;
  std::vector<std::string> without_gradient;  ///< trainable in the file, but frozen since no gradient can reach them

 private:
  void check_sides() const;
  /// The order of use of the entries that no graph reads.
  int64_t after_all_uses() const;
  void list_entries();
  void describe_uses(const Side& side, bool trains);
  /// Returns the entry of the logits' scale or bias.
  int describe_scalar(const std::string& name, bool trains);
  void describe_parameters();
};

}  // namespace throng::exported
