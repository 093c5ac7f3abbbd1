// The library's only output: a client's logger, or else standard error.
#pragma once

#include <string>

#include "quantkernels/log.h"

namespace quantkernels::dispatch {

void set_logger(qk_logger logger, void* user_data);

/// Whether a logger or QK_VERBOSE asks for each call's choice.
bool logs_choices();

void log(const std::string& line);

}  // namespace quantkernels::dispatch
