// Reads the rows of `pack --landmarks`. Which numbers are which is found by how well they make a face.
#pragma once

#include <functional>
#include <string>

#include "data/augment/alignment.hpp"
#include "formats/tables/columns.hpp"
#include "formats/tables/table.hpp"

namespace throng::pack {

class LandmarkRows {
 public:
  /// Judges the leading rows. `stated` describes the columns, as in "name,-,x1,y1,...,x5,y5", or is empty. Refuses a
  /// file in which no reading makes upright faces, or several do, and a stated one that does not.
  LandmarkRows(Path path, const std::string& stated);

  /// How the file was understood, for the log.
  std::string reading() const;
  /// Refuses a malformed row, and passes over one without coordinates.
  void for_each(const std::function<void(const TableReader&, const std::string& name, const Landmarks&)>& visit) const;

 private:
  Path path_;
  Columns columns_;
  double misfit_ = 0;  ///< the median of the leading rows
};

}  // namespace throng::pack
