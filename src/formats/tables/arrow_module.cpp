// The whole of libthrong_parquet.so: see formats/tables/parquet.hpp.
#include <arrow/util/key_value_metadata.h>
#include <fmt/format.h>
#include <parquet/column_reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>

#include <stdexcept>

#include "formats/tables/parquet.hpp"

namespace throng {
namespace {

using Kind = ParquetFile::Column::Kind;

Kind kind_of(const parquet::ColumnDescriptor& column) {
  if (column.max_repetition_level() > 0 || column.logical_type()->is_decimal()) return Kind::kOther;
  switch (column.physical_type()) {
    case parquet::Type::BYTE_ARRAY:
      return column.logical_type()->is_string() ? Kind::kText : Kind::kBytes;
    case parquet::Type::BOOLEAN:
    case parquet::Type::INT32:
    case parquet::Type::INT64:
    case parquet::Type::FLOAT:
    case parquet::Type::DOUBLE:
      return Kind::kNumber;
    default:
      return Kind::kOther;
  }
}

template <class T>
std::string as_text(const T& value, bool is_unsigned) {
  if constexpr (std::is_same_v<T, parquet::ByteArray>) {
    return {reinterpret_cast<const char*>(value.ptr), value.len};
  } else if constexpr (std::is_same_v<T, int32_t> || std::is_same_v<T, int64_t>) {
    return is_unsigned ? std::to_string(static_cast<std::make_unsigned_t<T>>(value)) : std::to_string(value);
  } else {
    return fmt::format("{}", value);
  }
}

template <class Reader>
ParquetFile::Values values_of(const std::shared_ptr<parquet::ColumnReader>& column) {
  const auto* integer = dynamic_cast<const parquet::IntLogicalType*>(column->descr()->logical_type().get());
  return [reader = std::static_pointer_cast<Reader>(column),
          is_unsigned = integer != nullptr && !integer->is_signed()]() -> std::optional<std::string> {
    typename Reader::T value{};
    int16_t level = 0;
    int64_t values = 0;
    if (reader->ReadBatch(1, &level, nullptr, &value, &values) != 1) throw std::runtime_error("a column ends too soon");
    return values == 1 ? std::optional(as_text(value, is_unsigned)) : std::nullopt;
  };
}

class ArrowFile final : public ParquetFile {
 public:
  explicit ArrowFile(const char* path) {
    parquet::ReaderProperties properties;
    properties.enable_buffered_stream();  // or a row group's whole column would be read at once
    properties.set_page_checksum_verification(true);
    reader_ = parquet::ParquetFileReader::OpenFile(path, /*memory_map=*/false, properties);
  }

  std::vector<Column> columns() const override {
    const parquet::SchemaDescriptor& schema = *reader_->metadata()->schema();
    std::vector<Column> all(schema.num_columns());
    for (int i = 0; i < schema.num_columns(); ++i) {
      all[i] = {schema.Column(i)->path()->ToDotString(), kind_of(*schema.Column(i))};
    }
    return all;
  }

  std::vector<int64_t> group_rows() const override {
    std::vector<int64_t> rows(reader_->metadata()->num_row_groups());
    for (int group = 0; group < std::ssize(rows); ++group) {
      rows[group] = reader_->metadata()->RowGroup(group)->num_rows();
    }
    return rows;
  }

  std::string metadata(const std::string& key) const override {
    const auto& all = reader_->metadata()->key_value_metadata();
    return all ? all->Get(key).ValueOr("") : "";
  }

  Values read(int group, int column) const override {
    const std::shared_ptr<parquet::ColumnReader> reader = reader_->RowGroup(group)->Column(column);
    // clang-format off
    switch (reader->type()) {
      case parquet::Type::BOOLEAN: return values_of<parquet::BoolReader>(reader);
      case parquet::Type::INT32: return values_of<parquet::Int32Reader>(reader);
      case parquet::Type::INT64: return values_of<parquet::Int64Reader>(reader);
      case parquet::Type::FLOAT: return values_of<parquet::FloatReader>(reader);
      case parquet::Type::DOUBLE: return values_of<parquet::DoubleReader>(reader);
      default: return values_of<parquet::ByteArrayReader>(reader);
    }
    // clang-format on
  }

 private:
  std::unique_ptr<parquet::ParquetFileReader> reader_;
};

}  // namespace
}  // namespace throng

throng::ParquetFile* throng_open_parquet(const char* path) {
  return std::make_unique<throng::ArrowFile>(path).release();
}
