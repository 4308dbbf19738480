/* Which instructions the CPU has and the operating system allows. */
#define _GNU_SOURCE
#include "platform.h"

#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#if defined(__x86_64__)
#include <cpuid.h>

/* Older compilers have no names for these. */
enum { AVX_VNNI_BIT = 1 << 4, AMX_BF16_TILE_INT8_BITS = 1 << 22 | 1 << 24 | 1 << 25 };
enum { YMM_STATE = 0x06, ZMM_STATE = 0xe6, TILE_STATE = 0x60000 };

typedef struct {
  unsigned a, b, c, d;
} cpuid_leaf;

static cpuid_leaf read_leaf(unsigned number, unsigned part) {
  cpuid_leaf leaf = {0};
  __get_cpuid_count(number, part, &leaf.a, &leaf.b, &leaf.c, &leaf.d);
  return leaf;
}

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* The registers that the operating system saves. Without that, a CPU's support is of no use. */
static unsigned saved_state(void) {
  unsigned low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

unsigned cpu_features(void) {
  cpuid_leaf basic = read_leaf(1, 0), extended = read_leaf(7, 0);
  unsigned state = basic.c & bit_OSXSAVE ? saved_state() : 0;
  if (!(basic.c & bit_AVX && has_all(state, YMM_STATE))) return 0;
  if (!(extended.b & bit_AVX2 && has_all(basic.c, bit_FMA | bit_F16C))) return CPU_AVX;
  unsigned found = CPU_AVX | CPU_AVX2;
#ifdef TOLKA_EMULATION
  found |= CPU_AVX_VNNI | CPU_AVX512 | CPU_AVX512_VNNI | CPU_AMX;
#endif
  if (extended.a >= 1 && read_leaf(7, 1).a & AVX_VNNI_BIT) found |= CPU_AVX_VNNI;
  if (!has_all(state, ZMM_STATE) ||
      !has_all(extended.b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL))
    return found;
  if (!(extended.c & bit_AVX512VNNI)) return found | CPU_AVX512;
  bool amx = has_all(state, TILE_STATE) && has_all(extended.d, AMX_BF16_TILE_INT8_BITS);
  return found | CPU_AVX512 | CPU_AVX512_VNNI | (amx ? CPU_AMX : 0);
}

bool permit_amx(void) {
#if defined(__linux__) && !defined(TOLKA_EMULATION)
  enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
  return syscall(SYS_arch_prctl, (long)REQUEST_PERMISSION, (long)TILE_DATA) == 0;
#else
  return true;
#endif
}

#elif defined(__aarch64__) && defined(__linux__)
unsigned cpu_features(void) {
  enum { DOTPROD_BIT = 1 << 20, I8MM_BIT = 1 << 13 };
  return (getauxval(AT_HWCAP) & DOTPROD_BIT ? CPU_DOTPROD : 0) |
         (getauxval(AT_HWCAP2) & I8MM_BIT ? CPU_I8MM : 0);
}

#elif defined(__aarch64__) && defined(__APPLE__)
static bool is_set(const char *name) {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value;
}

unsigned cpu_features(void) {
  return (is_set("hw.optional.arm.FEAT_DotProd") ? CPU_DOTPROD : 0) |
         (is_set("hw.optional.arm.FEAT_I8MM") ? CPU_I8MM : 0);
}

#else
unsigned cpu_features(void) { return 0; }
#endif
