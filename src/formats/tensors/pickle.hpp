// Python's pickles, protocols 0 to 5, as inert data. Nothing is imported or called: a call is only recorded, and a
// reader picks out the few that it knows by name. Parsing is not recursive, and takes time and memory in proportion to
// the input.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/tensors/tensor_file.hpp"

namespace throng {

/// The most instructions in one pickle, which keeps its values under 1 GiB. A state dict takes about 25 a tensor, and a
/// verification set up to 25 an image.
constexpr int64_t kPickleInstructionLimit = 5'000'000;

/// How many times its own size a pickle's lists and arrays may take once they are unpacked.
constexpr int64_t kMostPickleGrowth = 256;

/// Values may be shared and may form cycles, so whoever walks them bounds the walk.
struct PickleValue {
  enum class Kind {
    kNone,
    kInteger,     ///< `integer`; a bool is 0 or 1
    kUnsigned,    ///< `integer` has the bits of a number from 2^63 to 2^64 - 1
    kFloat,       ///< `real`
    kText,        ///< `text`, in UTF-8
    kBytes,       ///< `text`: bytes, a bytearray, or a Python 2 string
    kSequence,    ///< `items`: a tuple, list or set
    kDict,        ///< `entries`
    kGlobal,      ///< `text` is "module.name"
    kObject,      ///< a call that was not made: `text` names the callee and `items` are the arguments
    kPersistent,  ///< `state` identifies something kept outside the pickle
    kOpaque,      ///< an integer beyond 64 bits, or an extension code
  };
  using Entry = std::pair<const PickleValue*, const PickleValue*>;

  Kind kind = Kind::kNone;
  int64_t integer = 0;
  double real = 0;
  std::string_view text;
  std::vector<const PickleValue*> items;
  std::vector<Entry> entries;          ///< also what was assigned to an object, such as an OrderedDict
  const PickleValue* state = nullptr;  ///< what an object's __setstate__ would have got

  bool is_string() const { return kind == Kind::kText || kind == Kind::kBytes; }
  bool is_call_of(std::string_view callee) const { return kind == Kind::kObject && text == callee; }
  /// The entry with this string as its key, or null.
  const PickleValue* find(std::string_view key) const;
};

class Pickle {
 public:
  /// Parses the pickle that `bytes` start with; they must outlive it. Throws an InputError that names them as `what`.
  Pickle(std::string_view bytes, const std::string& what);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleValue& root() const { return *root_; }
  /// All that it holds, in no useful order.
  const std::deque<PickleValue>& values() const { return values_; }
  /// The bytes that the pickle took. A file may hold more after them.
  uint64_t size() const { return size_; }

 private:
  class Parser;

  std::deque<PickleValue> values_;
  std::deque<std::string> strings_;  ///< those that are not in the input as they stand
  const PickleValue* root_ = nullptr;
  uint64_t size_ = 0;
};

/// The content of bytes, a bytearray, a Python 2 string or a NumPy uint8 array, as any protocol spells them.
std::optional<std::string> pickled_bytes(const PickleValue& value);

/// The elements of a list, tuple or NumPy array of bools or whole numbers.
std::optional<std::vector<int64_t>> pickled_integers(const PickleValue& value);

/// A NumPy array, a list of numbers or texts, or a list of equally long lists or arrays, with its data unpacked.
/// Nothing for any other value. Shared values let a small pickle stand for a huge array, so each byte that is unpacked
/// is taken from `bytes_left`, and there is no result once that runs out.
std::optional<StoredTensor> pickled_array(const PickleValue& value, int64_t& bytes_left);

}  // namespace throng
