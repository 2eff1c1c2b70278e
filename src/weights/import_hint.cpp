#include "weights/import_hint.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace throng {
namespace {

bool is_plain(std::string_view text, std::string_view also = {}) {
  return std::ranges::all_of(text, [&](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-./:=,+@").find(static_cast<char>(letter)) != std::string_view::npos ||
           also.find(static_cast<char>(letter)) != std::string_view::npos;
  });
}

/// As one word that a shell leaves alone.
std::string shell_word(const std::string& text) {
  if (is_plain(text)) return text;
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return word + "'";
}

bool has_name_with(const TensorFile& file, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(file.tensors, [&](const StoredTensor& tensor) {
    return std::ranges::any_of(parts,
                               [&](std::string_view part) { return tensor.name.find(part) != std::string::npos; });
  });
}

std::string likely_source(const TensorFile& file) {
  const auto stated = file.metadata.find("import_source");
  if (stated != file.metadata.end() && is_plain(stated->second, " ")) return stated->second;
  const Path folder = file.file.path().has_parent_path() ? file.file.path().parent_path() : Path(".");
  std::error_code ignored;
  for (const char* config : {"config.json", "open_clip_config.json"}) {
    if (std::filesystem::exists(folder / config, ignored)) return shell_word(folder.string());
  }
  if (has_name_with(file, {"embeddings.patch_embedding", "embedder.", "encoder.layer", "encoder.stages."}))
    return "hf:NAME";
  if (has_name_with(file, {"visual."})) return "open_clip:NAME";
  if (has_name_with(file, {"patch_embed.", "conv_stem.", "stem.", "stages.", "layer1.0."})) return "timm:NAME";
  return "FILE.py:FUNCTION";
}

}  // namespace

std::string import_hint(const TensorFile& file) {
  return fmt::format(
      "throng-import makes a file that Throng takes from any PyTorch model:\n  throng-import {} --weights {} --out "
      "model.pt2",
      likely_source(file), shell_word(file.file.path().string()));
}

}  // namespace throng
