#include "formats/tensors/pickle.hpp"

#include <algorithm>
#include <charconv>
#include <map>

#include "formats/bytes/byte_reader.hpp"

namespace throng {
namespace {

using Kind = PickleValue::Kind;

/// The opcodes, named as in Python's pickle module.
enum class Op : uint8_t {
  // clang-format off
  kMark = '(', kStop = '.', kPop = '0', kPopMark = '1', kDup = '2', kFloat = 'F', kInt = 'I', kBinInt = 'J',
  kBinInt1 = 'K', kLong = 'L', kBinInt2 = 'M', kNone = 'N', kPersId = 'P', kBinPersId = 'Q', kReduce = 'R',
  kString = 'S', kBinString = 'T', kShortBinString = 'U', kUnicode = 'V', kBinUnicode = 'X', kAppend = 'a',
  kBuild = 'b', kGlobal = 'c', kDict = 'd', kEmptyDict = '}', kAppends = 'e', kGet = 'g', kBinGet = 'h', kInst = 'i',
  kLongBinGet = 'j', kList = 'l', kEmptyList = ']', kObj = 'o', kPut = 'p', kBinPut = 'q', kLongBinPut = 'r',
  kSetItem = 's', kTuple = 't', kEmptyTuple = ')', kSetItems = 'u', kBinFloat = 'G', kBinBytes = 'B',
  kShortBinBytes = 'C',
  kProto = 0x80, kNewObj, kExt1, kExt2, kExt4, kTuple1, kTuple2, kTuple3, kNewTrue, kNewFalse, kLong1, kLong4,
  kShortBinUnicode, kBinUnicode8, kBinBytes8, kEmptySet, kAddItems, kFrozenSet, kNewObjEx, kStackGlobal, kMemoize,
  kFrame, kByteArray8, kNextBuffer, kReadOnlyBuffer,
  // clang-format on
};

/// These bound what one instruction copies. Otherwise a small pickle could copy one large memoised value many times.
constexpr size_t kLongestGlobal = 256;
constexpr size_t kMostArguments = 16;

void append_utf8(std::string& text, uint32_t code) {
  const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(more == 0 ? code : (0xFF80U >> more) | (code >> (6 * more)));
  for (int part = more - 1; part >= 0; --part) text += static_cast<char>(0x80U | ((code >> (6 * part)) & 0x3FU));
}

}  // namespace

const PickleValue* PickleValue::find(std::string_view key) const {
  for (const auto& [name, value] : entries) {
    if (name->is_string() && name->text == key) return value;
  }
  return nullptr;
}

class Pickle::Parser {
 public:
  Parser(Pickle& pickle, std::string_view bytes, const std::string& what) : pickle_(pickle), in_(bytes, what) {}

  void run(const std::string& what) {
    for (int64_t count = 0; count < kPickleInstructionLimit; ++count) {
      const auto op = in_.read<Op>();
      if (op == Op::kStop) {
        pickle_.root_ = pop();
        pickle_.size_ = in_.position();
        return;
      }
      if (!(number(op) || string(op) || container(op) || object(op) || bookkeeping(op))) {
        in_.fail(fmt::format("{:#04x} is no pickle instruction", static_cast<int>(op)));
      }
    }
    throw InputError("{} has more than {} pickle instructions. Save only the tensors or images that are needed.", what,
                     kPickleInstructionLimit);
  }

 private:
  using Items = std::vector<const PickleValue*>;

  // Each of these five carries out one family of instructions, and returns false for the others.
  // clang-format off
  bool number(Op op) {
    switch (op) {
      case Op::kNone: return push({});
      case Op::kNewTrue: return push_integer(1);
      case Op::kNewFalse: return push_integer(0);
      case Op::kBinInt: return push_integer(in_.read<int32_t>());
      case Op::kBinInt1: return push_integer(in_.read<uint8_t>());
      case Op::kBinInt2: return push_integer(in_.read<uint16_t>());
      case Op::kInt: case Op::kLong: return push_decimal(line());
      case Op::kLong1: return push_long(counted<uint8_t>());
      case Op::kLong4: return push_long(counted<uint32_t>());
      case Op::kFloat: return push({.kind = Kind::kFloat, .real = parse<double>(line())});
      case Op::kBinFloat:
        return push({.kind = Kind::kFloat, .real = std::bit_cast<double>(__builtin_bswap64(in_.read<uint64_t>()))});
      default: return false;
    }
  }

  bool string(Op op) {
    switch (op) {
      case Op::kString: return push_string(Kind::kBytes, keep(unquoted(line())));
      case Op::kShortBinString: case Op::kShortBinBytes: return push_string(Kind::kBytes, counted<uint8_t>());
      case Op::kBinString: case Op::kBinBytes: return push_string(Kind::kBytes, counted<uint32_t>());
      case Op::kBinBytes8: case Op::kByteArray8: return push_string(Kind::kBytes, counted<uint64_t>());
      case Op::kUnicode: return push_string(Kind::kText, keep(unescaped(line())));
      case Op::kShortBinUnicode: return push_string(Kind::kText, counted<uint8_t>());
      case Op::kBinUnicode: return push_string(Kind::kText, counted<uint32_t>());
      case Op::kBinUnicode8: return push_string(Kind::kText, counted<uint64_t>());
      case Op::kReadOnlyBuffer: return true;
      case Op::kNextBuffer: in_.fail("its arrays were saved out of band, and are not in it");
      default: return false;
    }
  }

  bool container(Op op) {
    switch (op) {
      case Op::kEmptyTuple: case Op::kEmptyList: case Op::kEmptySet: return push_sequence({});
      case Op::kTuple: case Op::kList: case Op::kFrozenSet: return push_sequence(pop_to_mark());
      case Op::kTuple1: return push_sequence(pop_items(1));
      case Op::kTuple2: return push_sequence(pop_items(2));
      case Op::kTuple3: return push_sequence(pop_items(3));
      case Op::kAppend: return append(pop_items(1));
      case Op::kAppends: case Op::kAddItems: return append(pop_to_mark());
      case Op::kEmptyDict: return push({.kind = Kind::kDict});
      case Op::kDict: { const Items pairs = pop_to_mark(); return push({.kind = Kind::kDict}) && assign(pairs); }
      case Op::kSetItem: return assign(pop_items(2));
      case Op::kSetItems: return assign(pop_to_mark());
      default: return false;
    }
  }

  bool object(Op op) {
    switch (op) {
      case Op::kGlobal: return push_string(Kind::kGlobal, global_from_lines());
      case Op::kStackGlobal: return push_string(Kind::kGlobal, global_from_stack());
      case Op::kExt1: in_.take(1); return push({.kind = Kind::kOpaque});
      case Op::kExt2: in_.take(2); return push({.kind = Kind::kOpaque});
      case Op::kExt4: in_.take(4); return push({.kind = Kind::kOpaque});
      case Op::kNewObjEx: pop(); [[fallthrough]];
      case Op::kReduce: case Op::kNewObj: { const Items call = pop_items(2); return push_call(*call[0], call[1]->items); }
      case Op::kInst: return push_call({.kind = Kind::kGlobal, .text = global_from_lines()}, pop_to_mark());
      case Op::kObj: return push_call_of_first(pop_to_mark());
      case Op::kBuild: { const PickleValue* state = pop(); top().state = state; return true; }
      case Op::kPersId: push_string(Kind::kText, line()); [[fallthrough]];
      case Op::kBinPersId: return push({.kind = Kind::kPersistent, .state = pop()});
      default: return false;
    }
  }

  bool bookkeeping(Op op) {
    switch (op) {
      case Op::kProto: if (in_.read<uint8_t>() > 5) in_.fail("its pickle protocol is above 5"); return true;
      case Op::kFrame: in_.take(8); return true;
      case Op::kMark: marks_.push_back(stack_.size()); return true;
      case Op::kPop: if (depth() > 0) { pop(); return true; } [[fallthrough]];
      case Op::kPopMark: pop_to_mark(); return true;
      case Op::kDup: stack_.push_back(&top()); return true;
      case Op::kMemoize: return remember(memo_.size());
      case Op::kPut: return remember(parse<uint64_t>(line()));
      case Op::kBinPut: return remember(in_.read<uint8_t>());
      case Op::kLongBinPut: return remember(in_.read<uint32_t>());
      case Op::kGet: return recall(parse<uint64_t>(line()));
      case Op::kBinGet: return recall(in_.read<uint8_t>());
      case Op::kLongBinGet: return recall(in_.read<uint32_t>());
      default: return false;
    }
  }
  // clang-format on

  bool push(PickleValue value) {
    stack_.push_back(&pickle_.values_.emplace_back(std::move(value)));
    return true;
  }
  bool push_integer(int64_t value) { return push({.kind = Kind::kInteger, .integer = value}); }
  bool push_string(Kind kind, std::string_view text) { return push({.kind = kind, .text = text}); }
  bool push_sequence(Items items) { return push({.kind = Kind::kSequence, .items = std::move(items)}); }

  bool push_decimal(std::string_view digits) {
    if (digits.ends_with('L')) digits.remove_suffix(1);
    int64_t value = 0;
    const bool huge = std::from_chars(digits.begin(), digits.end(), value).ec == std::errc::result_out_of_range;
    if (!huge) return push_integer(parse<int64_t>(digits));
    uint64_t bits = 0;
    const bool is_unsigned = std::from_chars(digits.begin(), digits.end(), bits).ec == std::errc();
    return push({.kind = is_unsigned ? Kind::kUnsigned : Kind::kOpaque, .integer = static_cast<int64_t>(bits)});
  }

  bool push_long(std::string_view bytes) {
    if (bytes.size() == sizeof(int64_t) + 1 && bytes.back() == '\0') {
      return push({.kind = Kind::kUnsigned, .integer = ByteReader(bytes, "a number").read<int64_t>()});
    }
    if (bytes.size() > sizeof(int64_t)) return push({.kind = Kind::kOpaque});
    int64_t value = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
    std::ranges::copy(bytes, reinterpret_cast<char*>(&value));
    return push_integer(value);
  }

  bool push_call(const PickleValue& callee, const Items& arguments) {
    // No call that a reader knows takes many arguments.
    if (callee.kind != Kind::kGlobal || arguments.size() > kMostArguments) return push({.kind = Kind::kObject});
    return push({.kind = Kind::kObject, .text = callee.text, .items = arguments});
  }

  bool push_call_of_first(const Items& items) {
    if (items.empty()) in_.fail("an object has no class");
    return push_call(*items.front(), {items.begin() + 1, items.end()});
  }

  bool append(const Items& items) {
    PickleValue& target = top();
    if (target.kind == Kind::kObject) return true;  // a list's subclass, which no reader looks into
    if (target.kind != Kind::kSequence) in_.fail("it appends to something that is no list");
    target.items.insert(target.items.end(), items.begin(), items.end());
    return true;
  }

  bool assign(const Items& pairs) {
    PickleValue& target = top();
    if (target.kind != Kind::kDict && target.kind != Kind::kObject) in_.fail("it assigns to something that is no dict");
    if (pairs.size() % 2 != 0) in_.fail("a key has no value");
    for (size_t i = 0; i < pairs.size(); i += 2) target.entries.emplace_back(pairs[i], pairs[i + 1]);
    return true;
  }

  bool remember(uint64_t index) {
    memo_[index] = &top();
    return true;
  }

  bool recall(uint64_t index) {
    const auto found = memo_.find(index);
    if (found == memo_.end()) in_.fail("it refers to a value that it has not stored");
    stack_.push_back(found->second);
    return true;
  }

  /// The values above the newest mark, which are all that an instruction may take.
  size_t depth() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  PickleValue& top() {
    if (depth() == 0) in_.fail("an instruction lacks its operand");
    return *stack_.back();
  }

  const PickleValue* pop() { return pop_items(1).front(); }

  Items pop_items(size_t count) {
    if (count > depth()) in_.fail("an instruction lacks its operand");
    Items items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  Items pop_to_mark() {
    if (marks_.empty()) in_.fail("an instruction lacks its mark");
    Items items = pop_items(depth());
    marks_.pop_back();
    return items;
  }

  template <class Count>
  std::string_view counted() {
    return in_.take(in_.read<Count>());
  }

  std::string_view line() {
    std::string_view text = in_.take(in_.rest().find('\n'));
    in_.take(1);
    if (text.ends_with('\r')) text.remove_suffix(1);  // Python 2 on Windows, in text mode
    return text;
  }

  template <class T, class... Base>
  T parse(std::string_view digits, Base... base) const {
    T value{};
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base...);
    if (error != std::errc() || end != digits.end()) in_.fail("a number is malformed");
    return value;
  }

  std::string_view keep(std::string text) { return pickle_.strings_.emplace_back(std::move(text)); }

  std::string_view global(std::string_view module, std::string_view name) {
    return module.size() + name.size() < kLongestGlobal ? keep(fmt::format("{}.{}", module, name)) : "";
  }

  std::string_view global_from_lines() {
    const std::string_view module = line();
    return global(module, line());
  }

  std::string_view global_from_stack() {
    const Items parts = pop_items(2);
    return global(parts[0]->text, parts[1]->text);
  }

  /// Protocol 0's spelling of a Python 2 string: its repr.
  std::string unquoted(std::string_view quoted) const {
    if (quoted.size() < 2 || quoted.front() != quoted.back()) in_.fail("a string lacks its quotes");
    quoted = quoted.substr(1, quoted.size() - 2);
    std::string bytes;
    for (size_t i = 0; i < quoted.size(); ++i) {
      if (quoted[i] != '\\' || i + 1 == quoted.size()) {
        bytes += quoted[i];
      } else if (const char code = quoted[++i]; code == 'x') {
        bytes += static_cast<char>(parse<uint8_t>(quoted.substr(i + 1, 2), 16));
        i += 2;
      } else {
        bytes += code == 'n' ? '\n' : code == 'r' ? '\r' : code == 't' ? '\t' : code;
      }
    }
    return bytes;
  }

  /// Protocol 0's spelling of text: Latin-1, with \uXXXX and \UXXXXXXXX.
  std::string unescaped(std::string_view escaped) const {
    std::string text;
    for (size_t i = 0; i < escaped.size(); ++i) {
      const std::string_view start = escaped.substr(i, 2);
      if (const size_t digits = start == "\\u" ? 4 : start == "\\U" ? 8 : 0; digits > 0) {
        append_utf8(text, parse<uint32_t>(escaped.substr(i + 2, digits), 16));
        i += digits + 1;
      } else {
        append_utf8(text, static_cast<uint8_t>(escaped[i]));
      }
    }
    return text;
  }

  Pickle& pickle_;
  ByteReader in_;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, PickleValue*> memo_;
};

Pickle::Pickle(std::string_view bytes, const std::string& what) { Parser(*this, bytes, what).run(what); }

}  // namespace throng
