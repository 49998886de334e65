// Catch2 v2 has no library to link, and builds its main() here.
#ifndef __clang_analyzer__
#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>
#endif
