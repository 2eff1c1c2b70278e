// Turns a caption into the token ids that a text tower takes, as open_clip's SimpleTokenizer does. A model's file holds
// its tokenizer, and docs/captions.md describes that member.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace throng {

/// It never changes, so any number of threads may use one.
class Tokenizer {
 public:
  struct Encoded {
    int64_t tokens = 0;    ///< with the start and the end token, and without the padding
    bool was_cut = false;  ///< the text had more tokens than the context holds
  };

  /// `definition` is the model's member. Throws an InputError, which names the file as `what`, if it is damaged or of a
  /// kind that Throng lacks.
  Tokenizer(std::string_view definition, const std::string& what);
  ~Tokenizer();

  /// The ids in a row of tokens.
  int64_t context() const;
  /// All ids are below this.
  int64_t vocabulary() const;

  /// Fills `row`, [context()], with the start token, the text's tokens, the end token and zeros. `text` is UTF-8.
  Encoded encode(std::string_view text, std::span<int64_t> row) const;

 private:
  class Parts;
  std::unique_ptr<const Parts> parts_;
};

}  // namespace throng
