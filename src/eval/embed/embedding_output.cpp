#include "eval/embed/embedding_output.hpp"

#include <cerrno>

#include "core/text.hpp"
#include "data/sorting/record_sorter.hpp"
#include "eval/embed/dataset_embedding.hpp"
#include "eval/retrieval/names_file.hpp"
#include "formats/tables/csv_writer.hpp"
#include "formats/tensors/npy.hpp"

namespace throng {
namespace {

constexpr size_t kLabelsInWrite = 1 << 16;

Path names_path_for(const Path& path) {
  if (is_named_hdf5(path)) return {};
  if (lower_case(path.extension().string()) == ".npy") return names_file_of(path);
  throw InputError("--out {} names no format that embed writes. End it in .npy or .h5.", path.string());
}

void write_class_names(const h5::File& file, const StringTable& class_names) {
  h5::write_strings(file, "class_names", class_names.size(), [&](Range labels) {
    std::vector<std::string> names;
    for (int64_t label = labels.begin; label < labels.end; ++label) names.emplace_back(class_names[label]);
    return names;
  });
}

}  // namespace

EmbeddingOutput::EmbeddingOutput(const Path& path, const OutputRules& rules, const Communicator& ranks)
    : ranks_(ranks),
      names_path_(names_path_for(path)),
      output_(path, rules, ranks),
      names_(ranks, scratch().string() + ".names") {
  if (names_path_.empty()) return;
  // The names of a .npy that has been removed go with it, and need no --force.
  bool may_replace = rules.force;
  ranks.agree_on_root([&] { may_replace = may_replace || is_names_file(names_path_); });
  names_output_.emplace(names_path_, OutputRules{may_replace, rules.inputs}, ranks);
}

void EmbeddingOutput::create(int64_t rows, int64_t dimensions) {
  const Path path = output_.staged();
  ranks_.agree_on_root([&] { require_space(path, rows * dimensions * size_of(DType::kFloat32)); });
  if (!names_output_) {
    file_ = h5::File::create(path, ranks_, {.collective = false});
    embeddings_ = file_->create_dataset("embeddings", DType::kFloat32, {rows, dimensions});
    return;
  }
  const std::string header = npy_header(rows, dimensions);
  npy_header_bytes_ = std::ssize(header);
  ranks_.agree_on_root([&] {
    npy_.open(path, std::ios::binary | std::ios::out);
    npy_ << header;
    npy_.close();
    check_npy();
  });
  npy_.open(path, std::ios::binary | std::ios::in | std::ios::out);
  check_npy();
}

void EmbeddingOutput::check_npy() const {
  if (!npy_) throw FileError("cannot write " + output_.staged().string(), errno);
}

void EmbeddingOutput::write(Range rows, Buffer embeddings) {
  if (embeddings_) return embeddings_->write(rows, embeddings);
  const int64_t row_bytes = embeddings.columns * size_of(DType::kFloat32);
  npy_.seekp(npy_header_bytes_ + rows.begin * row_bytes);
  npy_.write(static_cast<const char*>(embeddings.data), rows.size() * row_bytes);
  check_npy();
}

void EmbeddingOutput::add_name(std::string_view name, int64_t label) {
  names_.add({bytes_of(label), as_bytes(name)});
  name_sizes_.add(name);
  has_folders_ = has_folders_ || name.find('/') != std::string_view::npos;
}

bool EmbeddingOutput::has_folders() const { return ranks_.all_reduce(int64_t{has_folders_}, Reduction::kMax) > 0; }

void EmbeddingOutput::visit_names_on_root(const std::function<void(std::string_view, int64_t)>& visit) const {
  names_.visit_on_root([&](Bytes record) {
    const auto label = take_front<int64_t>(record);
    visit(as_text(record), label);
  });
}

void EmbeddingOutput::commit(const StringTable& class_names, const Provenance& provenance) {
  names_output_ ? finish_npy(class_names) : finish_hdf5(class_names, provenance);
  output_.commit();
  if (names_output_) names_output_->commit();
}

void EmbeddingOutput::finish_npy(const StringTable& class_names) {
  npy_.close();
  check_npy();
  sync_to_disk(output_.staged());
  std::optional<CsvWriter> table;
  ranks_.agree_on_root(
      [&] { table.emplace(names_output_->staged(), std::initializer_list<CsvField>{"name", "class"}); });
  visit_names_on_root([&](std::string_view name, int64_t label) {
    table->add({name, Range{0, class_names.size()}.contains(label) ? class_names[label] : std::string_view()});
  });
  ranks_.agree_on_root([&] { table->close(); });
}

void EmbeddingOutput::finish_hdf5(const StringTable& class_names, const Provenance& provenance) {
  embeddings_.reset();
  file_->close();
  const h5::StringSizes sizes{.count = ranks_.all_reduce(name_sizes_.count, Reduction::kSum),
                              .bytes = ranks_.all_reduce(name_sizes_.bytes, Reduction::kSum),
                              .longest = ranks_.all_reduce(name_sizes_.longest, Reduction::kMax)};
  std::optional<h5::StringWriter> names;
  std::optional<h5::Dataset> labels;
  ranks_.agree_on_root([&] {
    file_ = h5::File::open_to_extend(output_.staged());
    provenance.write(*file_);
    names.emplace(*file_, "names", sizes);
    if (class_names.size() == 0) return;
    write_class_names(*file_, class_names);
    labels = file_->create_dataset("labels", DType::kInt64, {sizes.count});
  });
  std::vector<int64_t> unwritten;
  int64_t rows = 0;
  visit_names_on_root([&](std::string_view name, int64_t label) {
    names->add(name);
    if (!labels) return;
    unwritten.push_back(label);
    if (++rows < sizes.count && unwritten.size() < kLabelsInWrite) return;
    labels->write({rows - std::ssize(unwritten), rows}, host_buffer(unwritten));
    unwritten.clear();
  });
  ranks_.agree_on_root([&] {
    names->close();
    labels.reset();
    file_->close();
  });
}

}  // namespace throng
