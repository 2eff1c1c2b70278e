#include "kernels/head/class_sampling.hpp"

#include "kernels/launch.hpp"

namespace throng::kernels {

ClassPicks::ClassPicks(int64_t classes, int64_t picks, Range mine, Random random)
    : division_(classes, picks),
      random_(random),
      rotation_(random.below(-1, classes)),
      start_((mine.begin - rotation_ + classes) % classes) {
  if (picks > 0) runs_ = {first_run_from(start_), first_run_from(start_ + mine.size())};
}

int64_t ClassPicks::first_run_from(int64_t from) const {
  const int64_t run = from / division_.total() * division_.parts() + division_.owner(from % division_.total());
  return position(run) >= from ? run : run + 1;
}

int64_t ClassPicks::slot(int64_t row) const {
  if (runs_.empty()) return -1;
  const int64_t run = first_run_from(start_ + row);
  return position(run) == start_ + row ? run - runs_.begin : -1;
}

bool ClassPicks::has_picked(int64_t class_id) const {
  const int64_t at = (class_id - rotation_ + division_.total()) % division_.total();
  return division_.parts() > 0 && position(division_.owner(at)) == at;
}

void list_sampled_rows(const ClassPicks& picks, Buffer extras, int64_t extra_count, Buffer rows) {
  const auto extra = matrix<const int32_t>(extras);
  const auto out = matrix<int32_t>(rows);
  for_each(
      "list_sampled_rows", rows.rows, KOKKOS_LAMBDA(int64_t slot) {
        const int64_t beyond = slot - picks.count();
        out(slot, 0) =
            beyond < 0 ? static_cast<int32_t>(picks.row(slot)) : (beyond < extra_count ? extra(beyond, 0) : -1);
      });
}

void list_rows(Range range, Buffer rows) {
  const auto out = matrix<int32_t>(rows);
  for_each(
      "list_rows", rows.rows, KOKKOS_LAMBDA(int64_t slot) {
        out(slot, 0) = slot < range.size() ? static_cast<int32_t>(range.begin + slot) : -1;
      });
}

}  // namespace throng::kernels
