/* The application's entry point, which the monitor calls. The first call zeroes .bss. */
#include <stdbool.h>
#include <string.h>

extern char _fbss[], _ebss[];
int main(void);

__attribute__((section(".entry"))) int _start(void)
{
    static bool is_first_call = true;

    if (is_first_call)
        memset(_fbss, 0, (size_t)(_ebss - _fbss));
    is_first_call = false;
    return main();
}
