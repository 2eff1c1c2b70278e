#include "eval/embed/embedding_output.hpp"

#include <cerrno>

#include "core/activity.hpp"
#include "core/text.hpp"
#include "data/pack/messages.hpp"
#include "data/sorting/record_sorter.hpp"
#include "eval/embed/dataset_embedding.hpp"
#include "eval/retrieval/names_file.hpp"
#include "formats/tables/csv_writer.hpp"
#include "formats/tensors/npy.hpp"

namespace throng {
namespace {

constexpr size_t kLabelsInWrite = 1 << 16;
constexpr int64_t kValuesInRead = 1 << 20;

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
  ranks.agree_on_root([&] { replaces_names_ = rules.force || is_names_file(names_path_); });
  names_output_.emplace(names_path_, OutputRules{replaces_names_, rules.inputs}, ranks);
}

void EmbeddingOutput::create(int64_t rows, int64_t dimensions) {
  dimensions_ = dimensions;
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
}

void EmbeddingOutput::commit(const StringTable& class_names, const Provenance& provenance) {
  names_output_ ? finish_npy(class_names) : finish_hdf5(class_names, provenance);
  // The old names go first, so that a kill between the two commits cannot leave them beside the new rows.
  ranks_.agree_on_root([&] {
    std::error_code error;
    if (replaces_names_) std::filesystem::remove(names_path_, error);
    if (error) throw FileError("cannot remove " + names_path_.string(), error.value());
  });
  output_.commit();
  if (names_output_) names_output_->commit();
}

void EmbeddingOutput::check_rows(RecordSpool& checked) {
  const int64_t row_bytes = dimensions_ * size_of(DType::kFloat32);
  npy_.seekg(npy_header_bytes_ + pack::sum_before(ranks_, names_.size()) * row_bytes);
  std::vector<float> values;
  names_.visit_slabs([&](int64_t /*slab*/, const std::vector<Bytes>& records) {
    for (const Range part : chunks({0, std::ssize(records)}, ceil_div(kValuesInRead, dimensions_))) {
      values.resize(part.size() * dimensions_);
      npy_.read(reinterpret_cast<char*>(values.data()), part.size() * row_bytes);
      check_npy();
      for (int64_t i = 0; i < part.size(); ++i) {
        const std::string check = row_check(std::span(values).subspan(i * dimensions_, dimensions_));
        checked.add({bytes_of(check.size()), as_bytes(check), records[part.begin + i]});
      }
      beat();
    }
  });
}

void EmbeddingOutput::finish_npy(const StringTable& class_names) {
  RecordSpool checked(ranks_, scratch().string() + ".checked");
  check_rows(checked);
  npy_.close();
  check_npy();
  sync_to_disk(output_.staged());
  std::optional<CsvWriter> table;
  ranks_.agree_on_root([&] {
    table.emplace(names_output_->staged(), std::initializer_list<CsvField>{"name", "class", "row", "check"});
  });
  int64_t row = 0;
  checked.visit_on_root([&](Bytes record) {
    const auto check_bytes = take_front<size_t>(record);
    const std::string_view check = as_text(record.first(check_bytes));
    record = record.subspan(check_bytes);
    const auto label = take_front<int64_t>(record);
    const bool has_class = Range{0, class_names.size()}.contains(label);
    table->add({as_text(record), has_class ? class_names[label] : std::string_view(), row++, check});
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
  names_.visit_on_root([&](Bytes record) {
    const auto label = take_front<int64_t>(record);
    names->add(as_text(record));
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
