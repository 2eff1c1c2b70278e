// The deck's [contrastive], for the objectives `clip` and `siglip`.
#pragma once

namespace throng {

/// Whether a micro-batch's tokens end with its longest caption. kAuto cuts them unless the step is replayed as a graph.
enum class CaptionCutting { kAuto, kAlways, kNever };

struct ContrastiveSettings {
  double max_scale = 100;
  CaptionCutting cut_captions = CaptionCutting::kAuto;
};

}  // namespace throng
