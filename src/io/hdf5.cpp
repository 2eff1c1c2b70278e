#include "io/hdf5.hpp"

#include <hdf5.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <exception>
#include <functional>
#include <numeric>
#include <utility>

#include "comm/mpi.hpp"
#include "core/error.hpp"
#include "core/units.hpp"

namespace throng::h5 {
namespace {

static_assert(std::is_same_v<hid_t, int64_t>);

/// HDF5 would otherwise print its own stack. A thread-safe build keeps this setting for each thread.
void silence() { H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr); }

hid_t native_type(DType type) {
  switch (type) {
    case DType::kUInt8:
      return H5T_NATIVE_UINT8;
    case DType::kInt32:
      return H5T_NATIVE_INT32;
    case DType::kInt64:
      return H5T_NATIVE_INT64;
    case DType::kFloat32:
      return H5T_NATIVE_FLOAT;
    case DType::kFloat64:
      return H5T_NATIVE_DOUBLE;
    default:
      return H5T_NATIVE_UINT16;
  }
}

Handle file_access(const Communicator* ranks, const ParallelAccess& access, std::string_view what) {
  silence();
  Handle list(H5Pcreate(H5P_FILE_ACCESS), what);
  // Parallel file systems often lack flock, and no file of ours is read while it is written.
  check(H5Pset_file_locking(list, false, true), what);
  if (ranks == nullptr) return list;
  MPI_Info hints = MPI_INFO_NULL;
  check_mpi(MPI_Info_create(&hints), "MPI_Info_create");
  for (const auto& [key, value] : access.hints) {
    check_mpi(MPI_Info_set(hints, key.c_str(), value.c_str()), "MPI_Info_set");
  }
  check(H5Pset_fapl_mpio(list, mpi_handle(*ranks), hints), what);
  MPI_Info_free(&hints);
  return list;
}

}  // namespace

void check(int64_t status, std::string_view what) {
  if (status >= 0) return;
  const int last_cause = errno;
  std::string reason = "HDF5 gave no reason";
  const H5E_walk2_t keep_innermost = [](unsigned /*depth*/, const H5E_error2_t* error, void* text) -> herr_t {
    if (error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_DOWNWARD, keep_innermost, &reason);
  // HDF5 quotes the errno of its own system calls, but not that of MPI-IO's.
  constexpr std::string_view kQuote = "errno = ";
  if (const size_t at = reason.find(kQuote); at != std::string::npos) {
    throw FileError(what, static_cast<int>(std::strtol(&reason[at + kQuote.size()], nullptr, 10)));
  }
  if (last_cause == ENOSPC || last_cause == EDQUOT || last_cause == EFBIG) throw FileError(what, last_cause);
  std::erase(reason, '\n');
  throw Error("{}: {}", what, reason);
}

Handle::Handle(int64_t id, std::string_view what, bool collective) : id_(id), collective_(collective) {
  check(id, what);
}

Handle::Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, -1)), collective_(other.collective_) {}

Handle& Handle::operator=(Handle&& other) noexcept {
  std::swap(id_, other.id_);
  std::swap(collective_, other.collective_);
  return *this;
}

Handle::~Handle() {
  if (id_ >= 0 && !(collective_ && std::uncaught_exceptions() > 0)) H5Idec_ref(id_);
}

void Handle::close(std::string_view what) { check(H5Idec_ref(std::exchange(id_, -1)), what); }

Dataset::Dataset(Handle id, std::string description, bool collective)
    : id_(std::move(id)), transfer_(H5Pcreate(H5P_DATASET_XFER), description), description_(std::move(description)) {
  if (collective) check(H5Pset_dxpl_mpio(transfer_, H5FD_MPIO_COLLECTIVE), description_);
  const Handle space(H5Dget_space(id_), description_);
  std::vector<hsize_t> extent(H5S_MAX_RANK);
  const int dimensions = H5Sget_simple_extent_dims(space, extent.data(), nullptr);
  check(dimensions, description_);
  shape_.assign(extent.begin(), extent.begin() + dimensions);
}

int64_t Dataset::columns() const {
  return shape_.empty() ? 1 : std::accumulate(shape_.begin() + 1, shape_.end(), int64_t{1}, std::multiplies<>());
}

DType Dataset::type() const {
  const Handle stored(H5Dget_type(id_), description_);
  const size_t size = H5Tget_size(stored);
  const bool is_signed = H5Tget_class(stored) == H5T_INTEGER && H5Tget_sign(stored) == H5T_SGN_2;
  switch (H5Tget_class(stored)) {
    case H5T_FLOAT:
      return size > 4 ? DType::kFloat64 : DType::kFloat32;
    case H5T_INTEGER:
      return size == 1 && !is_signed ? DType::kUInt8 : (size == 4 && is_signed ? DType::kInt32 : DType::kInt64);
    default:
      throw InputError("{} does not hold numbers. Store it as floats or integers.", description_);
  }
}

bool Dataset::is_uint64() const {
  const Handle stored(H5Dget_type(id_), description_);
  return H5Tget_class(stored) == H5T_INTEGER && H5Tget_size(stored) == 8 && H5Tget_sign(stored) == H5T_SGN_NONE;
}

void Dataset::require_known_filters() const {
  const Handle creation(H5Dget_create_plist(id_), description_);
  for (int index = 0; index < H5Pget_nfilters(creation); ++index) {
    std::array<char, 32> name{};
    const H5Z_filter_t filter =
        H5Pget_filter2(creation, index, nullptr, nullptr, nullptr, name.size(), name.data(), nullptr);
    if (H5Zfilter_avail(filter) > 0) continue;
    throw InputError("{} is compressed with \"{}\", which this HDF5 lacks. Save it uncompressed, or with gzip.",
                     description_, name.data());
  }
}

Handle Dataset::select(std::span<const Range> rows) const {
  Handle space(H5Dget_space(id_), description_);
  check(H5Sselect_none(space), description_);
  for (const Range range : rows) {
    if (range.size() * columns() == 0) continue;
    if (range.begin < 0 || range.end > this->rows()) {
      throw Error("{} has {} rows, but rows {} to {} are wanted. The file is damaged.", description_, this->rows(),
                  range.begin, range.end);
    }
    if (shape_.empty()) {
      check(H5Sselect_all(space), description_);
      continue;
    }
    std::vector<hsize_t> start(shape_.size());
    std::vector<hsize_t> block(shape_.begin(), shape_.end());
    const std::vector<hsize_t> once(shape_.size(), 1);
    start[0] = range.begin;
    block[0] = range.size();
    check(H5Sselect_hyperslab(space, H5S_SELECT_OR, start.data(), nullptr, once.data(), block.data()), description_);
  }
  return space;
}

Handle Dataset::memory_space(std::span<const Range> rows, const Buffer& buffer) const {
  int64_t elements = 0;
  for (const Range range : rows) elements += range.size() * columns();
  require(buffer.space == Space::kHost && elements <= buffer.size(), "a transfer must fit its host buffer");
  require(elements * size_of(buffer.type) < 2 * kGiB, "a transfer must be under 2 GiB");
  const hsize_t extent = std::max<int64_t>(elements, 1);
  Handle space(H5Screate_simple(1, &extent, nullptr), description_);
  if (elements == 0) check(H5Sselect_none(space), description_);
  return space;
}

void Dataset::read(std::span<const Range> rows, Buffer to) const {
  if (this->rows() * columns() == 0) return;  // it has no storage, on any rank
  char nothing = 0;
  check(H5Dread(id_, native_type(to.type), memory_space(rows, to), select(rows), transfer_,
                to.data != nullptr ? to.data : &nothing),
        "cannot read " + description_);
}

void Dataset::read_bits(Range rows, std::span<int64_t> to) const {
  if (to.empty()) return;
  check(H5Dread(id_, H5T_NATIVE_UINT64, memory_space({&rows, 1}, host_buffer(to)), select({&rows, 1}), transfer_,
                to.data()),
        "cannot read " + description_);
}

void Dataset::write(Range rows, Buffer from) const {
  if (this->rows() * columns() == 0) return;
  const char nothing = 0;
  check(H5Dwrite(id_, native_type(from.type), memory_space({&rows, 1}, from), select({&rows, 1}), transfer_,
                 from.data != nullptr ? from.data : &nothing),
        "cannot write " + description_);
}

uint64_t Dataset::offset() const {
  const haddr_t address = H5Dget_offset(id_);
  if (address == HADDR_UNDEF && rows() * columns() > 0) throw Error("{} has no place in its file", description_);
  return address;
}

bool Dataset::last_transfer_was_collective() const {
  H5D_mpio_actual_io_mode_t mode = H5D_MPIO_NO_COLLECTIVE;
  check(H5Pget_mpio_actual_io_mode(transfer_, &mode), description_);
  return mode != H5D_MPIO_NO_COLLECTIVE;
}

File::File(const Path& path, const Communicator* ranks, const ParallelAccess& access, bool create, bool writable)
    : path_(path), parallel_(ranks != nullptr), collective_(parallel_ && access.collective) {
  const std::string what = fmt::format("cannot {} {}", create ? "create" : "open", path.string());
  const Handle list = file_access(ranks, access, what);
  if (create || writable) {
    // From this version on, HDF5's own structures carry checksums.
    check(H5Pset_libver_bounds(list, H5F_LIBVER_V18, H5F_LIBVER_V18), what);
    check(H5Pset_alignment(list, kMiB, 4 * kKiB), what);
  } else if (parallel_) {
    // One rank reads the file's own structures and broadcasts them, where each rank would make the same small reads.
    check(H5Pset_all_coll_metadata_ops(list, true), what);
  }
  id_ = Handle(create ? H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, list)
                      : H5Fopen(path.c_str(), writable ? H5F_ACC_RDWR : H5F_ACC_RDONLY, list),
               what, parallel_);
}

File File::open(const Path& path) { return {path, nullptr, {}, false}; }

File File::open(const Path& path, const Communicator& ranks, const ParallelAccess& access) {
  return {path, &ranks, access, false};
}

File File::create(const Path& path) { return {path, nullptr, {}, true}; }

File File::create(const Path& path, const Communicator& ranks, const ParallelAccess& access) {
  return {path, &ranks, access, true};
}

File File::open_to_extend(const Path& path) { return {path, nullptr, {}, false, true}; }

bool File::is_hdf5(const Path& path) {
  silence();
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) && H5Fis_hdf5(path.c_str()) > 0;
}

std::string File::describe(const char* kind, const std::string& name) const {
  return fmt::format("{} \"{}\" of {}", kind, name, path_.string());
}

Dataset File::create_dataset(const std::string& name, DType type, const std::vector<int64_t>& shape) const {
  const std::string description = describe("data set", name);
  const std::string what = "cannot create " + description;
  const std::vector<hsize_t> extent(shape.begin(), shape.end());
  const Handle space(H5Screate_simple(static_cast<int>(extent.size()), extent.data(), nullptr), what);
  const Handle links(H5Pcreate(H5P_LINK_CREATE), what);
  check(H5Pset_create_intermediate_group(links, 1), what);
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE), what);
  check(H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER), what);
  check(H5Pset_alloc_time(creation, H5D_ALLOC_TIME_EARLY), what);
  check(H5Pset_obj_track_times(creation, false), what);
  return {
      Handle(H5Dcreate2(id_, name.c_str(), native_type(type), space, links, creation, H5P_DEFAULT), what, parallel_),
      description, collective_};
}

Dataset File::dataset(const std::string& name) const {
  const std::string description = describe("data set", name);
  return {Handle(H5Dopen2(id_, name.c_str(), H5P_DEFAULT), "cannot open " + description, parallel_), description,
          collective_};
}

bool File::has_dataset(const std::string& name) const {
  const hid_t dataset = H5Dopen2(id_, name.c_str(), H5P_DEFAULT);
  return dataset >= 0 && H5Dclose(dataset) >= 0;
}

std::vector<std::string> File::dataset_names() const {
  std::vector<std::string> names;
  const auto collect = [](hid_t /*group*/, const char* name, const H5L_info_t* /*link*/, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  check(H5Lvisit(id_, H5_INDEX_NAME, H5_ITER_INC, collect, &names), "cannot list " + path_.string());
  std::erase_if(names, [this](const std::string& name) { return !has_dataset(name); });
  return names;
}

void File::write_attribute(const std::string& name, int64_t type, const void* value) const {
  const std::string what = "cannot write " + describe("attribute", name);
  const Handle space(H5Screate(H5S_SCALAR), what);
  const Handle attribute(H5Acreate2(id_, name.c_str(), type, space, H5P_DEFAULT, H5P_DEFAULT), what);
  check(H5Awrite(attribute, type, value), what);
}

void File::set_attribute(const std::string& name, int64_t value) const {
  write_attribute(name, H5T_NATIVE_INT64, &value);
}

void File::set_attribute(const std::string& name, const std::string& value) const {
  const Handle type(H5Tcopy(H5T_C_S1), name);
  check(H5Tset_size(type, value.size() + 1), name);
  check(H5Tset_cset(type, H5T_CSET_UTF8), name);
  write_attribute(name, type, value.c_str());
}

bool File::has_attribute(const std::string& name) const { return H5Aexists(id_, name.c_str()) > 0; }

int64_t File::integer_attribute(const std::string& name) const {
  const std::string what = "cannot read " + describe("attribute", name);
  const Handle attribute(H5Aopen(id_, name.c_str(), H5P_DEFAULT), what);
  if (H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute), what)) != 1) {
    throw Error("{}: it is not one number", what);
  }
  int64_t value = 0;
  check(H5Aread(attribute, H5T_NATIVE_INT64, &value), what);
  return value;
}

std::string File::text_attribute(const std::string& name) const {
  const std::string what = "cannot read " + describe("attribute", name);
  const Handle attribute(H5Aopen(id_, name.c_str(), H5P_DEFAULT), what);
  const Handle type(H5Aget_type(attribute), what);
  if (H5Tget_class(type) != H5T_STRING || H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute), what)) != 1) {
    throw Error("{}: it is not one string", what);
  }
  if (H5Tis_variable_str(type) > 0) {  // as h5py writes them
    char* characters = nullptr;
    check(H5Aread(attribute, type, static_cast<void*>(&characters)), what);
    std::string text = characters != nullptr ? characters : "";
    H5free_memory(characters);
    return text;
  }
  std::string text(H5Tget_size(type), '\0');
  check(H5Aread(attribute, type, text.data()), what);
  return text.substr(0, text.find('\0'));
}

void File::close() { id_.close("cannot finish writing " + path_.string()); }

}  // namespace throng::h5
