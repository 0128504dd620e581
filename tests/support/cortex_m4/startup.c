/* Runs main() on a bare Cortex-M4. It prints the bytes of stack that were used, in hexadecimal, and
 * exits with main's status, both through semihosting. */

#include <stdint.h>

#define PAINT 0xC5C5C5C5u
#define CPACR (*(volatile uint32_t *)0xE000ED88u)
#define SYS_WRITEC 0x03
#define SYS_EXIT_EXTENDED 0x20
#define APPLICATION_EXIT 0x20026u

extern volatile uint32_t data_source[], data_start[], data_end[], bss_start[], bss_end[];
extern uint32_t stack_top[];
int main(void);

static void ask_host(int operation, const void *argument)
{
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

static void leave(int status)
{
    const uint32_t block[2] = {APPLICATION_EXIT, (uint32_t)status};
    ask_host(SYS_EXIT_EXTENDED, block);
}

static void fault(void)
{
    leave(99);
}

void reset(void)
{
    volatile uint32_t *word, *source = data_source, *top;
    CPACR |= 0xFu << 20; /* Switches the FPU on. */
    __asm__ volatile("dsb; isb; mov %0, sp" : "=r"(top));
    for (word = data_start; word < data_end; word++) {
        *word = *source++;
    }
    for (word = bss_start; word < top; word++) {
        *word = word < bss_end ? 0 : PAINT;
    }

    const int status = main();

    for (word = bss_end; *word == PAINT; word++) {
    }
    const uintptr_t used = (uintptr_t)stack_top - (uintptr_t)word;
    for (int shift = 28; shift >= 0; shift -= 4) {
        ask_host(SYS_WRITEC, &"0123456789abcdef"[(used >> shift) & 15]);
    }
    leave(status);
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))stack_top, reset, fault, fault};
