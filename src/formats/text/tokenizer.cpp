#include "formats/text/tokenizer.hpp"

#include <algorithm>
#include <map>

#include "formats/text/byte_pairs.hpp"
#include "formats/text/cleaner.hpp"
#include "formats/text/splitter.hpp"

namespace throng {
namespace {

using tokenizing::Json;
using tokenizing::number_between;
using tokenizing::token_id;
using tokenizing::TokenId;

constexpr int64_t kVersion = 1;
constexpr std::string_view kKind = "SimpleTokenizer";
constexpr int64_t kLongestContext = 1 << 20;
constexpr int64_t kMostDefinitionBytes = 64 * kMiB;
constexpr int64_t kMostTextBytes = 16 * kMiB;

/// What `read` returns. Its faults become an InputError that names the file.
template <class Read>
auto or_damaged(const std::string& what, const Read& read) {
  const auto damaged = [&](const std::exception& fault) {
    return InputError("the tokenizer in {} is damaged: {:.200}. Import the model again.", what, fault.what());
  };
  try {
    return read();
  } catch (const Json::exception& fault) {
    throw damaged(fault);
  } catch (const InputError& fault) {
    throw damaged(fault);
  }
}

}  // namespace

class Tokenizer::Parts {
 public:
  explicit Parts(const Json& definition)
      : context(number_between(definition.at("context"), 1, kLongestContext, "context")),
        vocabulary(number_between(definition.at("vocabulary"), 1, INT32_MAX, "vocabulary")),
        start(token_id(definition.at("start"), vocabulary, "start")),
        end(token_id(definition.at("end"), vocabulary, "end")),
        cleaner(definition),
        splitter(definition),
        byte_pairs(definition, vocabulary) {
    for (const auto& [piece, id] : pt2::fields(definition.at("special_ids"))) {
      special_ids[piece] = token_id(id, vocabulary, "special_ids");
    }
  }

  int64_t context;
  int64_t vocabulary;
  TokenId start;
  TokenId end;
  tokenizing::Cleaner cleaner;
  tokenizing::Splitter splitter;
  tokenizing::BytePairs byte_pairs;
  std::map<std::string, TokenId, std::less<>> special_ids;
};

Tokenizer::Tokenizer(std::string_view definition, const std::string& what) {
  if (std::ssize(definition) > kMostDefinitionBytes) {
    throw InputError("the tokenizer in {} is larger than the limit of {}. Import the model again.", what,
                     format_bytes(kMostDefinitionBytes));
  }
  const Json json = or_damaged(what, [&] { return Json::parse(definition); });
  if (or_damaged(what, [&] { return pt2::integer(json.at("version")); }) != kVersion) {
    throw InputError("the tokenizer in {} is from a later throng-import. Use the Throng that came with that.", what);
  }
  if (const std::string kind = or_damaged(what, [&] { return pt2::text(json.at("kind")); }); kind != kKind) {
    throw InputError(
        "the tokenizer in {} is {:.100}, which this Throng lacks. Use the Throng that came with its importer.", what,
        kind);
  }
  parts_ = or_damaged(what, [&] { return std::make_unique<const Parts>(json); });
}

Tokenizer::~Tokenizer() = default;

int64_t Tokenizer::context() const { return parts_->context; }

int64_t Tokenizer::vocabulary() const { return parts_->vocabulary; }

Tokenizer::Encoded Tokenizer::encode(std::string_view text, std::span<int64_t> row) const {
  require(std::ssize(row) == context(), "a row of tokens must be as long as the context");
  if (std::ssize(text) > kMostTextBytes) {
    throw InputError("a text of {} is longer than the tokenizer's limit of {}. Shorten it.",
                     format_bytes(std::ssize(text)), format_bytes(kMostTextBytes));
  }
  const std::string cleaned = parts_->cleaner.clean(text);
  std::vector<TokenId> tokens{parts_->start};
  // Once the row is full without the end token, the rest of the text can change nothing.
  for (size_t at = 0; tokens.size() < row.size();) {
    const std::string_view piece = parts_->splitter.next_piece(cleaned, at);
    if (piece.empty()) break;
    if (const auto special = parts_->special_ids.find(piece); special != parts_->special_ids.end()) {
      tokens.push_back(special->second);
    } else {
      parts_->byte_pairs.encode(piece, tokens);
    }
  }
  const bool was_cut = tokens.size() >= row.size();
  if (was_cut) tokens.resize(row.size() - 1);
  tokens.push_back(parts_->end);
  std::fill(std::ranges::copy(tokens, row.begin()).out, row.end(), 0);
  return {std::ssize(tokens), was_cut};
}

}  // namespace throng
