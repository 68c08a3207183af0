// The reports on whole models, as tables for people.
#pragma once

#include <string>

#include "client/cli/models/diff.h"
#include "client/cli/models/inspect.h"
#include "client/cli/models/upload.h"

namespace warpfold::cli {

// The worst tensors are marked, and with `color` their rows stand out in a terminal.
std::string ToText(const Inspection& inspection, bool color);

// Tensors that are equal are only counted.
std::string ToText(const Comparison& comparison, bool color);

std::string ToText(const Upload& upload);

}  // namespace warpfold::cli
