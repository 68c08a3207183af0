// Callers' text inside messages and logs.
#pragma once

#include <string>
#include <string_view>

namespace warpfold {

// `text` in single quotes on one line of ASCII, cut short if it is long.
std::string Quoted(std::string_view text);

}  // namespace warpfold
