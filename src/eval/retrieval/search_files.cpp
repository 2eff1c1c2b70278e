#include "eval/retrieval/search_files.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/error.hpp"
#include "eval/retrieval/embedding_file.hpp"

namespace throng {
namespace {

struct Part {
  std::unique_ptr<EmbeddingFile> file;
  std::vector<int64_t> common_labels;  ///< maps the file's labels to those of the search; empty if they are the same
  Range rows;                          ///< its rows among all queries, or in the whole gallery
};

class JoinedFiles final : public Embeddings {
 public:
  explicit JoinedFiles(std::span<Part> parts) {
    Description all{.name = parts[0].file->name(), .dimensions = parts[0].file->dimensions()};
    if (parts.size() > 1) all.name += fmt::format(" and {} more", parts.size() - 1);
    for (Part& part : parts) {
      part.rows = {all.rows, all.rows + part.file->rows()};
      all.rows = part.rows.end;
      all.needs_fp64 = all.needs_fp64 || part.file->needs_fp64();
      all.is_labelled = all.is_labelled || part.file->is_labelled();
      parts_.push_back(std::move(part));
    }
    describe(std::move(all));
  }

  void read(Range rows, Buffer to) const override {
    for (const Part& part : parts_) {
      const Range common = part.rows.intersect(rows);
      if (!common.empty()) part.file->read(common.shifted(-part.rows.begin), to.slice(common.shifted(-rows.begin)));
    }
  }

  void read_labels(Range rows, std::span<int64_t> to) const override {
    for (const Part& part : parts_) {
      const Range common = part.rows.intersect(rows);
      if (common.empty()) continue;
      const std::span<int64_t> labels = to.subspan(common.begin - rows.begin, common.size());
      part.file->read_labels(common.shifted(-part.rows.begin), labels);
      for (int64_t i = 0; i < common.size() && !part.common_labels.empty(); ++i) {
        if (labels[i] >= std::ssize(part.common_labels)) {
          throw InputError("{} has the label {}, but the file has {} class_names. Mend them, or remove the names.",
                           locate(common.begin + i), labels[i], part.common_labels.size());
        }
        if (labels[i] >= 0) labels[i] = part.common_labels[labels[i]];
      }
    }
  }

  std::string locate(int64_t row) const override {
    const Part& part = *std::ranges::find_if(parts_, [&](const Part& each) { return each.rows.contains(row); });
    return part.file->locate(row - part.rows.begin);
  }

 private:
  std::vector<Part> parts_;
};

/// Gives classes of the same name the same label in all files. An empty name means that a row has no label.
void unite_labels(std::vector<Part>& parts) {
  const auto text = std::ranges::find_if(parts, [](const Part& part) { return part.file->has_text_labels(); });
  if (parts.size() == 1 && text == parts.end()) return;
  std::unordered_map<std::string, int64_t> numbers{{"", -1}};
  for (Part& part : parts) {
    if (!part.file->is_labelled()) continue;
    for (std::string& name : part.file->class_names()) {
      part.common_labels.push_back(numbers.emplace(std::move(name), std::ssize(numbers)).first->second);
    }
    if (!part.common_labels.empty()) continue;
    if (text != parts.end()) {
      throw InputError("{} has labels of text, and {} has numbers without class_names. Store one kind in both.",
                       text->file->name(), part.file->name());
    }
    for (Part& each : parts) each.common_labels.clear();
    return;
  }
}

}  // namespace

SearchFiles open_search_files(const std::vector<std::string>& queries, const std::vector<std::string>& gallery) {
  std::vector<Part> parts;
  for (const auto* side : {&queries, &gallery}) {
    for (const std::string& source : *side) {
      parts.push_back({open_embedding_file(source)});
      const Embeddings& first = *parts.front().file;
      const Embeddings& last = *parts.back().file;
      if (last.dimensions() != first.dimensions()) {
        throw InputError("{} has {} dimensions, but {} has {}. Embed both with one model.", last.name(),
                         last.dimensions(), first.name(), first.dimensions());
      }
    }
  }
  unite_labels(parts);
  SearchFiles files{std::make_unique<JoinedFiles>(std::span(parts).first(queries.size()))};
  if (!gallery.empty()) files.gallery = std::make_unique<JoinedFiles>(std::span(parts).last(gallery.size()));
  return files;
}

}  // namespace throng
