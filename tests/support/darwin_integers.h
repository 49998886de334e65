// Forced into each file by scripts/check_compilers.py. On macOS, int64_t is long long while size_t is unsigned long, so
// code that mixes them compiles on Linux only. The macros are the include guards of glibc's own definitions.
#pragma once

#define _BITS_STDINT_INTN_H 1
#define _BITS_STDINT_UINTN_H 1
#define __int8_t_defined 1

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;
