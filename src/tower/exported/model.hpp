// An exported model without its weights' values: its one or two modes, and its state dict as Throng's entries.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/pt2/description.hpp"
#include "optim/entry.hpp"
#include "tower/exported/program.hpp"

namespace throng::exported {

class Model {
 public:
  /// `what` names the file in messages. With `keeps_strides`, convolutions do not run channels-last.
  Model(std::string definition, const std::string& what, bool keeps_strides);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  /// backbone.freeze_norm_stats, as frozen_norms.hpp describes it. The statistics stay entries, and are locked.
  void freeze_norm_stats();

  /// A file with one graph has it for both.
  const Program& evaluation() const { return main_; }
  const Program& training() const { return training_ ? *training_ : main_; }
  bool has_both_modes() const { return training_.has_value(); }

  /// [batch, 3, height, width]: the sizes that both modes take.
  std::vector<pt2::Dimension> input_shape() const;
  /// A guard of the export that such a batch breaks, or nothing. throng-import has tried its own files at other
  /// batches.
  std::string broken_guard(int64_t images, ImageSize size) const;
  int64_t dimensions() const { return main_.graph.values[main_.graph.embeddings].shape[1].example; }

  const std::string definition;
  const pt2::Archive archive;
  const std::optional<pt2::Description> description;

  bool is_channels_last = false;
  std::vector<Entry> entries;
  /// By name in the state dict; tied weights have one entry. Buffers that training does not change have none: they
  /// stay in the definition.
  std::map<std::string, int> entry_of;
  std::vector<std::string> without_gradient;  ///< trainable in the file, but frozen since no gradient can reach them

 private:
  void list_entries();
  void describe_uses();

  Program main_;
  std::optional<Program> training_;
};

}  // namespace throng::exported
