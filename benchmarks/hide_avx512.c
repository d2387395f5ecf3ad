// Makes CPUID describe this processor as one with AVX2, AVX-VNNI if asked, and nothing newer, so that
// libraries with no switch for it pick those kernels. Linux on x86-64, in the calling process only.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

// The bits of leaf 7 that announce AVX-512, GFNI, VAES and AMX.
static const unsigned WIDE_EBX = 0xdc230000, WIDE_ECX = 0x00005f42, WIDE_EDX = 0x03c0010c;

static const unsigned AVX_VNNI = 1 << 4;
static unsigned kept_vnni;

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer_cpuid(int number, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  if (info->si_code != SI_KERNEL || memcmp((void *)registers[REG_RIP], "\x0f\xa2", 2) != 0) {
    signal(number, SIG_DFL);  // a real fault, which now recurs and ends the process
    return;
  }
  const unsigned leaf = (unsigned)registers[REG_RAX], subleaf = (unsigned)registers[REG_RCX];
  unsigned a, b, c, d;
  allow_cpuid(1);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  allow_cpuid(0);
  if (leaf == 7 && subleaf == 0) b &= ~WIDE_EBX, c &= ~WIDE_ECX, d &= ~WIDE_EDX;
  if (leaf == 7 && subleaf == 1) a &= kept_vnni, d = 0;  // BF16 and AVX10 go too
  registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

// Returns 0, or -1 if the processor or the kernel cannot trap CPUID.
int hide_avx512(int keep_avx_vnni) {
  kept_vnni = keep_avx_vnni ? AVX_VNNI : 0;
  const struct sigaction action = {.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO};
  sigaction(SIGSEGV, &action, NULL);
  return (int)allow_cpuid(0);
}
