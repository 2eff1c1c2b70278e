#include "tower/exported/captions.hpp"

#include <algorithm>
#include <span>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "formats/text/tokenizer.hpp"
#include "tower/exported/sharing.hpp"

namespace throng::exported {
namespace {

/// oneDNN, cuBLAS and a GPU's allocator keep something for each shape that they meet, so there are few lengths.
constexpr int64_t kLengthStep = 4;

/// Checks the tables that are read by the tokens themselves. A rehearsal finds any other that is too short.
void check_tables(const Model& model, const Program& program, int64_t vocabulary) {
  const pt2::Graph& graph = program.graph;
  const Sharing sharing(graph, program.operators);
  const auto is_tokens = [&](int value) { return sharing.group_of(value) == sharing.group_of(graph.input); };
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const pt2::Node& node = graph.nodes[index];
    if (program.operators[index].name != "embedding") continue;
    if (std::ranges::none_of(node.input("indices")->values(), is_tokens)) continue;
    for (const int table : node.input("weight")->values()) {
      const std::vector<pt2::Dimension>& shape = graph.values[table].shape;
      const int64_t rows = shape.empty() ? 0 : shape.front().example;
      if (rows >= vocabulary) continue;
      model.archive.fail(
          fmt::format("its tokenizer has {} tokens, and the table of {} only {}", vocabulary, node.describe(), rows));
    }
  }
}

}  // namespace

std::optional<TextSide> read_text_side(const Model& model) {
  if (!model.text) return std::nullopt;
  const auto tokenizer =
      std::make_shared<const Tokenizer>(model.archive.bytes(pt2::kTokenizerMember), model.archive.what());
  if (!model.text->input_shape()[1].allowed.contains(tokenizer->context())) {
    model.archive.fail(fmt::format("its text side does not take its tokenizer's {} tokens", tokenizer->context()));
  }
  check_tables(model, model.text->evaluation, tokenizer->vocabulary());
  check_tables(model, model.text->training(), tokenizer->vocabulary());
  return TextSide{tokenizer, model.log_scale, model.bias};
}

bool takes_cut_captions(const Side& text) { return !text.input_shape()[1].is_fixed(); }

bool decide_cutting_in_training(const Model& model, const Deck& deck, Space space) {
  const CaptionCutting wish = deck.contrastive.cut_captions;
  if (!model.text || !model.trained.text_side || wish == CaptionCutting::kNever) return false;
  if (wish == CaptionCutting::kAuto && space != Space::kHost && deck.train.graphs) return false;
  // Random numbers are dealt by an element's place in its tensor, and batch statistics count the padding.
  const std::string obstacle = takes_cut_captions(*model.text) ? model.text->training().sign_of_training
                                                               : "its text side was exported for that length alone";
  if (obstacle.empty()) return true;
  log_info("{} trains on its whole context, however short the captions are, since {}.", model.archive.what(), obstacle);
  return false;
}

int64_t cut_length(const Side& text, const Buffer& counts, int64_t context) {
  require(counts.space == Space::kHost, "the counts of tokens must be on the host");
  const int64_t longest = std::ranges::max(std::span(counts.as<int64_t>(), counts.rows));
  return std::clamp(ceil_div(longest, kLengthStep) * kLengthStep, text.input_shape()[1].allowed.begin, context);
}

int64_t bytes_for_lengths(const Method& method, int64_t context) {
  constexpr int64_t kKernelBytes =
      5 * kMiB;  // measured: what oneDNN compiles for a transformer's products at one length
  const bool uses_onednn = method.space == Space::kHost && method.type != DType::kFloat32 && !method.widens_products;
  return uses_onednn ? ceil_div(context, kLengthStep) * kKernelBytes : 0;
}

}  // namespace throng::exported
