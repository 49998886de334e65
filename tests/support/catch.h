// Catch2 v2 or v3, whichever the system has.
#pragma once

#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/catch_all.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include "ggml/base/error.h"

// The expression must throw a qwren::Error whose message contains `part`.
#define CHECK_ERROR(expression, part)               \
  do {                                              \
    std::string message = "nothing was thrown";     \
    try {                                           \
      (void)(expression);                           \
    } catch (const qwren::Error& thrown) {          \
      message = thrown.what();                      \
    }                                               \
    INFO(#expression << ": " << message);           \
    CHECK(message.find(part) != std::string::npos); \
  } while (false)
