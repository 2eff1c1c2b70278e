#include "comm/inbox.hpp"

#include <algorithm>

#include "support/fixture.hpp"

namespace throng::test {
namespace {

TEST(Inbox, HoldsWhatPlainAllToAllsBringOneAfterAnother) {
  const Communicator& ranks = world();
  Inbox inbox;
  inbox.prepare_for(10);
  EXPECT_TRUE(inbox.bytes().empty());
  // The second series fits the memory of the first, and the third outgrows it.
  for (const std::vector<int64_t>& series : {std::vector<int64_t>{0, 7, 1001}, {3, 0}, {1, 70'001, 5}}) {
    inbox.clear();
    std::vector<std::byte> expected;
    for (const int64_t unit : series) {
      std::vector<std::byte> send;
      std::vector<int64_t> send_bytes;
      for (int to = 0; to < ranks.size(); ++to) {
        send_bytes.push_back(unit * ((ranks.rank() + 2 * to + 1) % 3));
        for (int64_t i = 0; i < send_bytes.back(); ++i) send.push_back(static_cast<std::byte>(i + unit + ranks.rank()));
      }
      std::vector<std::byte> arrived;
      ranks.all_to_all(send, send_bytes, arrived);
      expected.insert(expected.end(), arrived.begin(), arrived.end());
      inbox.all_to_all(ranks, send, send_bytes);
      EXPECT_TRUE(std::ranges::equal(inbox.bytes(), expected)) << unit;
    }
  }
}

}  // namespace
}  // namespace throng::test
